"""The options that shape a model. Each field with a help text is an option of ``fastvrf train``."""

from dataclasses import MISSING, dataclass, field
from typing import Any, Literal

FeatureCount = int | Literal["exact"]


def option(panel: str, text: str, default: Any = MISSING) -> Any:
    """A field of a recipe. ``default`` is what a stored run without it means: never change one."""
    return field(default=default, metadata={"panel": panel, "help": text})


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    method: str = option("Model", "The few-shot method, or your own as module:Name.")
    backbone: str = option("Model", "The feature network, a Hugging Face model, or module:Name.")
    freeze: bool = option("Model", "Leave a pretrained backbone as it is.", False)
    dropout: float = option("Model", "The backbone's dropout probability.")
    skip: bool = option("Model", "Put the inputs beside the backbone's features.", False)
    latent: int | None = option("Model", "End the backbone in this many tanh units.", None)
    standardize: bool = option("Model", "Scale your own regression data to unit variance.", False)
    turns: int = option("Tasks", "Times that a task is used, each with another support.", 1)

    bases: FeatureCount = option(
        "MetaVRF",
        "The number of random features, or exact for the kernel function that they tend to.",
    )
    hadamard: bool = option(
        "MetaVRF",
        "Structured random features, for large D on wide inputs; not for the exact limit.",
        False,
    )
    context: str = option("MetaVRF", "The memory of other tasks.", "cell")
    prior: str = option("MetaVRF", "How the prior sees the support.", "concat")
    infer: bool = option("MetaVRF", "Infer the random features' frequencies from each task.", True)
    focus: bool = option(
        "MetaVRF",
        "Draw the frequencies towards the class means' span, so that few are needed.",
        False,
    )
    prototypes: bool = option("MetaVRF", "Regress on the class means, not the points.", False)
    see_targets: bool = option("MetaVRF", "Regression: infer from targets; learn a mean.", False)
    spectra: int = option("MetaVRF", "Regression: bandwidths to weigh by their likelihood.", 1)
    normalise: bool = option("MetaVRF", "Scale features to unit length, or near it.")
    resample: bool = option("MetaVRF", "Draw new random features at every step.")
    kl_weight: float = option("MetaVRF", "The weight of the ELBO's KL term.")

    covariance: str | None = option(
        "Other methods",
        "DKT's kernel function, or module:Name; by default bncossim or spectral.",
        None,
    )
    adapt_variance: bool = option(
        "Other methods", "DKT's regression: scale each task's variance by its fit.", False
    )
    inner_steps: int = option("Other methods", "Steps of adaptation to a task.", 5)
    inner_rate: float = option("Other methods", "The learning rate of those steps.", 0.01)

    # Facts of the data, kept so that a run loads without it.
    input_shape: tuple[int, ...]
    has_classes: bool
    outputs: int = 1  # regression targets
    feature_shape: list | None = field(default=None, hash=False)  # if only the user can rebuild it
    base_classes: int | None = None  # in the training split
    pretrained: dict | None = field(default=None, hash=False)  # Pretrained.description
