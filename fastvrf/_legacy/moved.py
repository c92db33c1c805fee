"""Pickles name the module of each class. This keeps the names of earlier releases importable."""

import importlib
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class MovedModules(MetaPathFinder, Loader):
    """Makes a module of each old name, which looks its classes up in the new module.

    Args:
        modules: names within ``fastvrf``, as released and as they are now.
        classes: the classes of those modules that were renamed, likewise.
    """

    def __init__(self, modules: Mapping[str, str], classes: Mapping[str, str]) -> None:
        self.modules = modules
        self.classes = classes

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        if package == "fastvrf" and rest in self.modules:
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        old_name = module.__name__.removeprefix("fastvrf.")
        new = importlib.import_module(f"fastvrf.{self.modules[old_name]}")
        vars(module)["__getattr__"] = lambda name: getattr(new, self.classes.get(name) or name)
