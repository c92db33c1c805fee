"""What a run is measured on: the hardware, the versions, and the code that runs."""

import datetime
import functools
import hashlib
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import torch
from pytest_benchmark.plugin import get_cpu_info
from pytest_benchmark.utils import get_commit_info

import fastvrf
from bench.harness.result_files import Results
from fastvrf.backends import BACKENDS

ROOT = Path(__file__).parents[2]
PACKAGES = "torch", "triton", "numpy", "scipy", "gpytorch", "scikit-learn", "easyfsl"
SOURCES = ".py", ".h", ".cpp", ".cu", ".cuh"
# Timings belong in one table only if all of these agree. The commit may differ, as docs do.
IDENTITY = "device", "hardware", "versions", "code", "backend", "tiles", "smoke"


def require_native_code(device: str) -> None:
    """Raise unless our own kernels would run: without them, torch would be timed under our name."""
    backend = BACKENDS[device]
    reason = backend.unavailable()
    if reason is None and device == "cuda":
        solver = backend.solver._kernels(torch.cuda.current_device(), torch.float32)
        reason = solver if isinstance(solver, str) else None
    if reason:
        raise ValueError(f"--device {device} needs fastvrf's own kernels and solver, but {reason}")


def describe(device: str, smoke: bool) -> Results:
    """Describe this machine and this code, as the first fields of a file of results."""
    installed = {found.name: found.version for found in importlib.metadata.distributions()}
    versions = {"python": platform.python_version()}
    versions |= {name: installed[name] for name in PACKAGES if name in installed}
    setting = {
        "device": device,
        "hardware": host(),
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "versions": versions,
        "commit": _commit(),
        "code": _digest_of_sources(),
        "backend": BACKENDS[device].describe(),  # on a GPU, with its solver
        "tiles": None,
        "smoke": smoke,
        "date": datetime.date.today().isoformat(),
    }
    if device == "cuda":
        versions["CUDA"] = torch.version.cuda
        setting["hardware"] = torch.cuda.get_device_name()
        setting["tiles"] = {precision: _tiles(precision) for precision in ("full", "fast")}
    return setting


def require_same(first: Results, other: Results, names: tuple[object, object]) -> None:
    """Raise if these two were measured on other hardware or other code."""
    for key in IDENTITY:
        if first[key] != other[key]:
            values = "" if key == "tiles" else f" ({first[key]}, against {other[key]})"
            raise ValueError(
                f"{names[0]} and {names[1]} differ in their {key}{values}, "
                "so their timings cannot be joined; measure both in one setting"
            )


@functools.cache
def host() -> str:
    """Name the processor, with the number of torch's threads."""
    threads = torch.get_num_threads()
    unit = "thread" if threads == 1 else "threads"
    return f"{get_cpu_info().get('brand_raw')}, {threads} {unit}"


def _commit() -> str:
    commit = get_commit_info()
    if commit["id"] in ("unversioned", "unknown"):
        return "unknown"
    short = commit["id"][:7]
    return f"{short} with changes" if commit["dirty"] else short


def _digest_of_sources() -> str:
    """Hash the sources, to tell two trees apart where there is no git or both have changes."""
    digest = hashlib.sha256()
    for folder in (Path(fastvrf.__file__).parent, ROOT / "kernels", ROOT / "csrc", ROOT / "bench"):
        for path in sorted(folder.rglob("*")):
            if path.suffix in SOURCES:
                digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def _tiles(precision: str) -> dict[str, dict[str, Any]]:
    """Read the tile sizes that this card's kernels use."""
    from fastvrf._triton import tiles

    table = tiles.read_table(BACKENDS["cuda"].card(torch.device("cuda")), precision)
    return {name: tile._asdict() for name, tile in table.items()}
