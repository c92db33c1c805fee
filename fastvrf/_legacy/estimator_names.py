"""The modules and classes that released pickles of estimators name."""

from fastvrf._legacy.moved import MovedModules

FINDER = MovedModules(
    modules={
        "estimators.encoders": "estimators.core.encoders",
        "estimators.head": "estimators.core.run_head",
        "estimators.predictor": "estimators.core.predictor",
        "estimators.process": "estimators.core.gaussian_process",
        "estimators.scaling": "estimators.core.scaling",
        "estimators.search": "estimators.core.search",
        "estimators.support": "estimators.core.support",
    },
    classes={"Head": "RunHead"},
)
