"""The Gaussian processes that are tried on a table, and the average of those that earn a share."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fastvrf.estimators.averaged_solver import AveragedSolver
from fastvrf.estimators.calibration import is_mostly_one_shot
from fastvrf.estimators.hyperparameters import LINEAR, FixedHyperparameters, Hyperparameters
from fastvrf.estimators.probit_process import (
    ProbitProcess,
    ProbitSettings,
    latent_functions,
    tune_probit,
)
from fastvrf.estimators.ridge_process import (
    RidgeProcess,
    RidgeSettings,
    suits_logarithm,
    with_logarithms,
)
from fastvrf.estimators.samples import COMPARED, rows_to_search
from fastvrf.estimators.search import (
    best_single_process,
    may_tune_columns,
    plain_process,
    start_for_columns,
    tune_columns,
)
from fastvrf.estimators.solver import Prediction
from fastvrf.estimators.stacking import mean_shares, variance_factors
from fastvrf.estimators.support_set import SupportSet
from fastvrf.estimators.tails import fit_tails
from fastvrf.estimators.warps import warpable

LEAST_AVERAGED = 15  # points
MOST_STEPPED = 64  # columns, each of which becomes several features
MOST_LATENT = 12  # functions, of all probit candidates together
MOST_CLASSES = 10
MOST_ENTRIES = 8192**2  # of all members' factors together, unless there is only one member
LEAST_SHARE = 0.02

Settings = RidgeSettings | ProbitSettings
Process = RidgeProcess | ProbitProcess


def suits_average(support: SupportSet, fixed: FixedHyperparameters, groups: Tensor) -> bool:
    """Whether the examples are a table's rows, with enough of them to weigh several processes."""
    if len(support) < LEAST_AVERAGED or not may_tune_columns(support, fixed, groups):
        return False
    if not support.has_classes:
        return True
    has_few_classes = len(support.prior_mean) <= MOST_CLASSES
    fits = latent_functions(support) * len(support) ** 2 <= MOST_ENTRIES
    once = support.taken_once()
    has_peers = not is_mostly_one_shot(once, once.can_leave_out)
    return has_few_classes and fits and has_peers and fixed.ridge is None


def fit_average(support: SupportSet, fixed: FixedHyperparameters, groups: Tensor) -> AveragedSolver:
    """Tune the candidates, weigh them on a sample, and fit those that are kept to all points."""
    plain = (
        best_single_process(support, fixed, groups)
        if support.has_classes
        else plain_process(support, fixed)
    )
    start = start_for_columns(plain, fixed)
    others = _for_classes if support.has_classes else _for_targets
    candidates = [RidgeSettings(plain), *others(start, support, fixed, groups)]
    fitted = support.taken_once() if support.has_classes else support
    compared = fitted
    if len(support) > COMPARED:
        compared = fitted.rows(rows_to_search(support, torch.arange(len(support)), COMPARED))
    members = [settings.fit(compared) for settings in candidates]
    left_out = [_left_out(member) for member in members]
    kept, shares = _kept_members(left_out, compared, _most_members(support))
    left_out = [left_out[number] for number in kept]
    factors = torch.ones_like(shares)
    if not support.has_classes:
        mean = torch.stack([each.mean for each in left_out], -1) @ shares
        factors = variance_factors(left_out, mean, compared)
        _add_tails([each for each in members if isinstance(each, RidgeProcess)], support, groups)
    members = [members[number] for number in kept]
    if compared is not fitted:
        members = [member.settings.fit(fitted) for member in members]
    return AveragedSolver(support, plain, members, shares, factors)


def _for_targets(
    start: Hyperparameters, support: SupportSet, fixed: FixedHyperparameters, groups: Tensor
) -> Iterator[Settings]:
    """The candidates for regression, beside the plain process."""
    pulled_in, stepped = _warped(start, support, groups)
    linear = start._replace(covariance=LINEAR)
    # An RBF that suits the compared sample is too smooth for many more points.
    smooth = start._replace(covariance="rbf" if len(support) <= COMPARED else "matern52")
    rough = pulled_in._replace(covariance="exponential")
    for each in dict.fromkeys([start, smooth, rough, stepped, linear]):
        yield RidgeSettings(tune_columns(each, support, fixed, groups))
    if suits_logarithm(support):
        logarithms = with_logarithms(support)
        for each in (pulled_in, linear):
            yield RidgeSettings(tune_columns(each, logarithms, fixed, groups), takes_logarithm=True)


def _for_classes(
    start: Hyperparameters, support: SupportSet, fixed: FixedHyperparameters, groups: Tensor
) -> Iterator[Settings]:
    """The candidates for classes, beside the plain process."""
    pulled_in, stepped = _warped(start, support, groups)
    starts = list(dict.fromkeys([pulled_in, stepped, pulled_in._replace(covariance=LINEAR)]))
    for each in starts[: MOST_LATENT // latent_functions(support)]:
        yield tune_probit(each, support, groups)


def _warped(
    start: Hyperparameters, support: SupportSet, groups: Tensor
) -> tuple[Hyperparameters, Hyperparameters]:
    """``start`` with its columns' tails pulled in, and with their steps, if any column has such."""
    warped = warpable(support.points, groups)
    if not warped:
        return start, start
    pulled_in = start._replace(warp="asinh", warped=warped)
    return pulled_in, pulled_in._replace(warp="steps") if len(warped) <= MOST_STEPPED else pulled_in


def _add_tails(members: Sequence[RidgeProcess], support: SupportSet, groups: Tensor) -> None:
    """Give tails to the columns of numbers: one kind for targets, and one for their logarithms."""
    places = torch.tensor(warpable(support.points, groups), dtype=torch.long)
    for takes_logarithm in (False, True):
        family = [each for each in members if each.settings.takes_logarithm == takes_logarithm]
        if family and len(places):
            tails = fit_tails([each.solver for each in family], support.points, places)
            for member in family:
                member.settings = member.settings._replace(tails=tails)


def _left_out(member: Process) -> Prediction:
    """What a member is judged by. Copies of a real target say nothing of how well it predicts."""
    if isinstance(member, RidgeProcess) and not member.support.has_classes:
        return member.leave_points_out()
    return member.hold_out()


def _most_members(support: SupportSet) -> int:
    factors_of_each = latent_functions(support) if support.has_classes else 1
    return max(1, MOST_ENTRIES // (factors_of_each * len(support) ** 2))


def _kept_members(
    left_out: Sequence[Prediction], support: SupportSet, most: int
) -> tuple[list[int], Tensor]:
    """The numbers and shares of the members that stay as the least useful go, largest first."""
    kept = list(range(len(left_out)))
    while True:
        shares, order = mean_shares([left_out[number] for number in kept], support).sort(
            descending=True, stable=True
        )
        kept = [kept[place] for place in order.tolist()]
        if len(kept) <= most and shares[-1] >= LEAST_SHARE:
            return kept, shares
        kept.pop()
