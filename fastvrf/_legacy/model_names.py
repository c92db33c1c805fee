"""The modules and classes that released pickles of methods and layers name."""

from fastvrf._legacy.moved import MovedModules

FINDER = MovedModules(
    modules={
        "data.errors": "errors",
        "nn.context": "nn.metavrf.context",
        "nn.inference": "nn.metavrf.posterior",
        "nn.metavrf_head": "nn.metavrf.head",
        "nn.spectral_ridge": "nn.metavrf.spectral_ridge",
        "training.config": "runs.config",
        "training.pretrained": "runs.pretrained",
    },
    classes={"Posterior": "PosteriorNetwork"},
)
