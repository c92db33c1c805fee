import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ["setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE", ".gitignore"]


@pytest.fixture
def project(tmp_path: Path) -> Path:
    """A copy of the checkout in which nothing has been built, under a path with a space."""
    copy = tmp_path / "a checkout"
    unbuilt = shutil.ignore_patterns("*.so", "_build.json", "__pycache__")
    for folder in ("fastvrf", "_fastvrf_command", "kernels", "csrc"):
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=unbuilt)
    for name in SOURCES:
        shutil.copy(ROOT / name, copy)
    return copy
