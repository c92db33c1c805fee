"""The largest systems that the estimators solve."""

from fastvrf.errors import InputError
from fastvrf.estimators.support_set import SupportSet

MAX_EXACT = 16_384  # distinct examples: the exact solver holds float64 matrices of this squared
MAX_ITERATIVE = 65_536  # likewise, for conjugate gradients, if features and outputs are few
MAX_CLASSES = 16_384
MAX_MEMBERS = 8  # of an average: a fit keeps no more, and a file with more is refused
PAIR_COST = 32  # of a kernel value, in the multiplications that one feature or output adds to it


def suits_iteration(support: SupportSet) -> bool:
    """Whether an iteration costs no more than on ``MAX_ITERATIVE`` points of a narrow table."""
    cost = len(support) ** 2 * (PAIR_COST + support.points.shape[1] + len(support.prior_mean))
    return len(support) <= MAX_ITERATIVE and cost <= MAX_ITERATIVE**2 * 2 * PAIR_COST


def require_few_classes(classes: int) -> None:
    """Refuse more classes than one-hot targets can hold."""
    if classes > MAX_CLASSES:
        raise InputError(f"there are {classes:,} classes, and the limit is {MAX_CLASSES:,}")
