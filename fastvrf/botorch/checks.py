"""What the model refuses, and why."""

import torch
from torch import Tensor
from torch.nn import Module


def require_defaults(**parts: object) -> None:
    """Refuse GPyTorch's modules, by the names of their arguments."""
    for name, part in parts.items():
        if part is not None:
            raise NotImplementedError(
                f"{name} is not supported: fastvrf's SingleTaskGP has BoTorch's defaults only. "
                "Leave it out, or use botorch.models.SingleTaskGP"
            )


def require_no_parameters(name: str, transform: Module) -> None:
    """Refuse a transform that is meant to be learned with the hyperparameters."""
    if any(parameter.requires_grad for parameter in transform.parameters()):
        raise NotImplementedError(
            f"{name} has parameters to learn, which is not supported. Freeze them with "
            "requires_grad_(False), or use botorch.models.SingleTaskGP"
        )


def require_rows(name: str, rows: Tensor, width: int | None = None) -> None:
    """Require a finite ``[..., n, width]``."""
    if not isinstance(rows, Tensor) or not rows.is_floating_point():
        kind = rows.dtype if isinstance(rows, Tensor) else type(rows).__name__
        raise TypeError(f"{name} is of type {kind}; it must be a floating-point tensor")
    if rows.dim() < 2 or rows.shape[-1] == 0 or width not in (None, rows.shape[-1]):
        raise ValueError(
            f"{name} has shape {list(rows.shape)}; it must be [..., n, {width or 'columns'}], "
            "with a row for each point"
        )
    if not rows.detach().isfinite().all():
        raise ValueError(f"{name} has NaN or infinity; all its values must be finite")


def require_variances(name: str, variances: Tensor, width: int | None = None) -> None:
    """Require a finite ``[..., n, width]`` with no negative value."""
    require_rows(name, variances, width)
    if (variances < 0).any():
        raise ValueError(f"{name} has a negative value; a variance must be ≥ 0")


def require_training_data(X: Tensor, Y: Tensor, Yvar: Tensor | None) -> None:
    """Require at least one point, with a row of outcomes and of any variances for each."""
    require_rows("train_X", X)
    require_rows("train_Y", Y)
    if X.shape[:-1] != Y.shape[:-1]:
        raise ValueError(
            f"train_Y has shape {list(Y.shape)} but train_X has shape {list(X.shape)}; "
            "all dimensions but the last must be equal"
        )
    if X.numel() == 0:
        raise ValueError(f"train_X has shape {list(X.shape)}; it must have at least one point")
    if Yvar is None:
        return
    require_variances("train_Yvar", Yvar)
    if Yvar.shape != Y.shape:
        raise ValueError(
            f"train_Yvar has shape {list(Yvar.shape)}; it must have train_Y's, {list(Y.shape)}"
        )


def require_batch(name: str, rows: Tensor, batch: torch.Size) -> None:
    """Require leading dimensions that broadcast with a model's."""
    pairs = zip(reversed(rows.shape[:-2]), reversed(batch), strict=False)
    if any(own != other and 1 not in (own, other) for own, other in pairs):
        raise ValueError(
            f"{name} has shape {list(rows.shape)}; its leading dimensions must broadcast with "
            f"the batch shape {list(batch)}"
        )
