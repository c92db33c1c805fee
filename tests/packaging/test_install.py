"""Each way to install gives a program that works outside the checkout."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.packaging.environment import OFFLINE, Environment, run

NO_TOOLS = {"CXX": "absent", "CUDA_HOME": "absent"}
SHIPPED = (".py", ".jinja", ".json", ".toml", ".txt", ".typed")


@pytest.fixture
def environment(tmp_path: Path) -> Environment:
    return Environment(tmp_path / "venv")


def files(package: Path) -> set[Path]:
    found = [*package.rglob("*"), *(package / "_triton").rglob("*")]  # the first skips a link
    kept = (path for path in found if path.suffix in SHIPPED)
    return {path.relative_to(package) for path in kept}


def assert_native(environment: Environment) -> None:
    """With no compiler on the path."""
    bare = {"PATH": str(environment.folder / "bin"), "OMP_NUM_THREADS": "2"}
    assert "Usage: fastvrf" in environment.run("fastvrf", "--help", **bare)
    report = environment.run("fastvrf", "info", "--check", **bare)
    assert re.search(r"^cpu +usable.*threads: 2$", report, re.MULTILINE), report
    assert "Error of the cpu backend" in report
    demo = environment.run("fastvrf", "demo", "--device", "cpu", "--steps", "20", **bare)
    assert "with the cpu backend" in demo


def test_with_no_compiler_it_installs_and_says_why(project: Path, environment: Environment) -> None:
    (project / "kernels/_triton/table.json").write_text("{}")
    (project / "fastvrf/data/split.txt").write_text("")
    (project / "fastvrf/_build.json").write_text('{"cpu": "a stale record"}')
    environment.install(project, **NO_TOOLS)
    assert files(environment.packages / "fastvrf") == files(project / "fastvrf")
    assert "no C++ compiler was found" in environment.run("fastvrf", "info", "--check")
    assert "nvcc was not found" in (environment.packages / "fastvrf/_build.json").read_text()


def test_a_clone_with_no_symbolic_links_imports(project: Path, environment: Environment) -> None:
    link = project / "fastvrf/_triton"
    target = str(link.readlink())
    link.unlink()
    link.write_text(target)
    script = "import fastvrf._triton as kernels; print(kernels.__file__)"
    found = run(environment.folder / "bin/python", "-c", script, cwd=project)
    assert Path(found.strip()) == project / "kernels/_triton/__init__.py"


@pytest.mark.full
def test_an_editable_install(project: Path, environment: Environment) -> None:
    (project / "csrc/cpu/module.cpp").write_text("")
    (project / "csrc/cpu/kernels.cpp").write_text("")
    environment.install("--editable", project, FASTVRF_BUILD_CUDA="off")
    script = (
        "from importlib.util import find_spec as f; print(f('fastvrf._cpu'), f('fastvrf._triton'))"
    )
    assert environment.run("python", "-c", script).count(f"origin='{project}") == 2


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")
def test_a_portable_wheel_built_from_the_sdist(project: Path, environment: Environment) -> None:
    script = "from setuptools import build_meta; build_meta.build_sdist('dist')"
    run(sys.executable, "-c", script, cwd=project)
    (sdist,) = project.glob("dist/*.tar.gz")
    cuda = "on" if shutil.which("nvcc") else "off"
    both = {
        "FASTVRF_BUILD_CPU": "on",
        "FASTVRF_BUILD_CUDA": cuda,
        "TORCH_CUDA_ARCH_LIST": "9.0+PTX",
    }
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, sdist, cwd=project / "dist", **both)
    run("auditwheel", "repair", *project.glob("dist/*.whl"), cwd=project)
    (wheel,) = project.glob("wheelhouse/*manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        libraries = {name.partition(".")[0] for name in archive.namelist() if ".so" in name}
    assert libraries == {"fastvrf/_cpu", *["fastvrf/_cuda"] * (cuda == "on")}
    environment.install(wheel)
    assert files(environment.packages / "fastvrf") == {
        *files(project / "fastvrf"),
        Path("_build.json"),
    }
    assert_native(environment)
    if cuda == "on":  # it loads even where there is no driver
        environment.run("python", "-c", "from fastvrf._cuda import float32, float64")


@pytest.mark.full
def test_a_git_url(project: Path, environment: Environment) -> None:
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        run(*git, *arguments, cwd=project)
    environment.install(f"git+{project.as_uri()}", FASTVRF_BUILD_CUDA="off")
    assert_native(environment)
