"""Builds the native modules into a package folder, and records why any is missing.

``setup.py`` calls this. ``python -m csrc.build [FOLDER]`` does the same without setuptools, for a
machine whose own is too old for ``pyproject.toml``; the folder defaults to the checkout's package.
"""

import json
import os
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from csrc.recipes import RECIPES, SOURCES
from csrc.toolchain import BuildError, run_ninja


def build_modules(package: Path, scratch: Path, in_place: bool) -> None:
    """In place, a module that is switched off keeps the library that it has."""
    package.mkdir(parents=True, exist_ok=True)
    targets = {
        name: package / f"_{name}{sysconfig.get_config_var('EXT_SUFFIX')}" for name in RECIPES
    }
    kept = [
        name for name in RECIPES if _switch(name) == "off" and in_place and targets[name].exists()
    ]
    names = [name for name in RECIPES if name not in kept]
    with ThreadPoolExecutor() as pool:
        reasons = pool.map(lambda name: _try_build(name, targets[name], scratch / name), names)
    record = dict.fromkeys(kept) | dict(zip(names, reasons, strict=True))
    (package / "_build.json").write_text(json.dumps(record, indent=2) + "\n")


def _try_build(name: str, target: Path, scratch: Path) -> str | None:
    """Returns None, or the reason why there is no such module."""
    try:
        if _switch(name) == "off":
            raise BuildError(f"{_variable(name)} was off")
        if sys.platform == "win32":
            raise BuildError("there is no build for Windows")
        library = run_ninja(RECIPES[name](), scratch)
    except BuildError as error:
        if _switch(name) == "on":
            raise BuildError(f"{_variable(name)} is on, but {error}") from None
        print(f"warning: leaving out fastvrf._{name}: {error}", file=sys.stderr)
        target.unlink(missing_ok=True)
        return str(error)
    # A rename, because writing into a library crashes the processes that have it loaded.
    Path(shutil.copy2(library, target.with_suffix(".new"))).replace(target)
    return None


def _variable(name: str) -> str:
    return f"FASTVRF_BUILD_{name.upper()}"


def _switch(name: str) -> str:
    value = os.environ.get(_variable(name)) or "auto"
    if value not in ("auto", "on", "off"):
        raise BuildError(f"{_variable(name)} is {value!r}; it must be auto, on or off")
    return value


if __name__ == "__main__":
    try:
        if sys.argv[1:]:
            build_modules(Path(sys.argv[1]), Path(sys.argv[1], "objects"), in_place=False)
        else:
            build_modules(
                SOURCES.parent / "fastvrf", SOURCES.parent / "build/objects", in_place=True
            )
    except BuildError as error:
        sys.exit(f"error: {error}")
