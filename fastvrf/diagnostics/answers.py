"""The checks that an answer must pass before its time counts."""

from collections.abc import Sequence

from torch import Tensor

from fastvrf._accuracy import error_ratio, rms

Answer = Sequence[Tensor]  # a call's values and gradients


class WrongAnswerError(RuntimeError):
    """An answer is too far from the truth for its time to mean anything."""

    def __init__(self, ratio: float) -> None:
        super().__init__(f"its error is {ratio:.3g} times what is allowed")


def relative_error(result: Tensor, truth: Tensor) -> float:
    """Return the root mean square of the error, over that of the truth."""
    return rms(result - truth) / rms(truth)


def require_accurate(ours: Answer, plain: Answer, truth: Answer, precision: str = "full") -> None:
    """Raise unless our answer meets the accuracy rule.

    ``plain`` is plain PyTorch's answer in our dtype, and ``truth`` is that in float64.
    """
    for results in zip(ours, plain, truth, strict=True):
        ratio = error_ratio(*results, precision)
        if not ratio <= 1:
            raise WrongAnswerError(ratio)


def require_close(answer: Answer, truth: Answer, tolerance: float = 1e-3) -> None:
    """Raise unless the relative error is within the tolerance: a rival must solve the same job."""
    for results in zip(answer, truth, strict=True):
        ratio = relative_error(*results) / tolerance
        if not ratio <= 1:
            raise WrongAnswerError(ratio)
