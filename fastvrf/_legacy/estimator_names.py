"""The modules that released pickles of estimators name. No module of today may have these names."""

from fastvrf._legacy.moved import MovedModules

_OF_0_1_0 = ("encoders", "head", "predictor", "process", "scaling", "support")
_OF_0_2_0 = (
    "core",
    "core.columns",
    "core.encoders",
    "core.gaussian_process",
    "core.intake",
    "core.neighbors",
    "core.predictor",
    "core.run_head",
    "core.scaling",
    "core.sparse_process",
    "core.support",
)

FINDER = MovedModules(
    modules={f"estimators.{name}": "_legacy.estimator_parts" for name in _OF_0_1_0 + _OF_0_2_0},
    classes={"Head": "RunHead"},
)
