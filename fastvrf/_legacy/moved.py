"""Pickles name the module of each class. This keeps those of earlier releases loading."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MODULES = {  # within fastvrf: as released, and now
    "estimators.encoders": "estimators.core.encoders",
    "estimators.head": "estimators.core.run_head",
    "estimators.predictor": "estimators.core.predictor",
    "estimators.process": "estimators.core.gaussian_process",
    "estimators.scaling": "estimators.core.scaling",
    "estimators.search": "estimators.core.search",
    "estimators.support": "estimators.core.support",
    "data.errors": "errors",
    "nn.context": "nn.metavrf.context",
    "nn.inference": "nn.metavrf.posterior",
    "nn.metavrf_head": "nn.metavrf.head",
    "nn.spectral_ridge": "nn.metavrf.spectral_ridge",
    "training.config": "runs.config",
    "training.pretrained": "runs.pretrained",
}
CLASSES = {"Head": "RunHead", "Posterior": "PosteriorNetwork"}


class _Forwarder(MetaPathFinder, Loader):
    """Makes a module of each old name, which looks its classes up in the new."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "fastvrf" and rest in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        new = importlib.import_module(f"fastvrf.{MODULES[module.__name__.partition('.')[2]]}")
        vars(module)["__getattr__"] = lambda name: getattr(new, CLASSES.get(name) or name)


sys.meta_path.append(_Forwarder())
