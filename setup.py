"""Builds the two native modules. Neither links libtorch, and by default either may be left out."""

import sys
from pathlib import Path

from setuptools import Extension, find_namespace_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))  # a PEP 517 build leaves the project off the path

from csrc.build import build_modules
from csrc.recipes import RECIPES
from csrc.toolchain import BuildError


class BuildNative(build_ext):
    extensions: list[Extension]

    def run(self) -> None:
        try:
            package = self.path_of(self.extensions[0]).parent
            build_modules(package, Path(self.build_temp), bool(self.inplace))
            if not self.inplace:  # Python started in the checkout imports this copy, not pip's
                build_modules(Path(__file__).parent / "fastvrf", Path(self.build_temp), True)
        except BuildError as error:
            raise CompileError(error) from None
        self.extensions = [module for module in self.extensions if self.path_of(module).exists()]

    def path_of(self, module: Extension) -> Path:
        return Path(self.get_ext_fullpath(module.name))


setup(
    packages=[
        *find_namespace_packages(include=["fastvrf", "fastvrf.*"], exclude=["fastvrf._triton*"]),
        "fastvrf._triton",
        "_fastvrf_command",
    ],
    package_dir={"fastvrf._triton": "kernels/_triton"},
    ext_modules=[Extension(f"fastvrf._{name}", [], optional=True) for name in RECIPES],
    cmdclass={"build_ext": BuildNative},
)
