"""The Gaussian processes that are tried on a table, and the average of those that earn a share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.estimators.averaged_solver import AveragedSolver, Member
from fastvrf.estimators.calibration import is_mostly_one_shot
from fastvrf.estimators.extrapolation import fit_extrapolation
from fastvrf.estimators.hyperparameters import LINEAR, FixedHyperparameters, Hyperparameters
from fastvrf.estimators.limits import MAX_MEMBERS
from fastvrf.estimators.log_target_process import LogTargetProcess, suits_logarithm, with_logarithms
from fastvrf.estimators.probit_process import ProbitProcess, latent_functions, tune_probit
from fastvrf.estimators.ridge_process import OneHotProcess, TargetProcess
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
from fastvrf.estimators.warps import warpable

LEAST_AVERAGED = 15  # points
MOST_STEPPED = 64  # columns, each of which becomes several features
MOST_LATENT = 12  # functions, of all probit candidates together
MOST_CLASSES = 10
MOST_ENTRIES = 8192**2  # of all members' factors together, unless there is only one member
LEAST_SHARE = 0.02


class _Mixture(NamedTuple):
    """The candidates that have earned a share, still fitted to the compared sample."""

    plain: Hyperparameters
    members: Sequence[Member]
    shares: Tensor
    variance_factors: Tensor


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
    fitted = support.taken_once() if support.has_classes else support
    compared = fitted
    if len(support) > COMPARED:
        compared = fitted.rows(rows_to_search(support, torch.arange(len(support)), COMPARED))
    mix = _mix_for_classes if support.has_classes else _mix_for_targets
    plain, members, shares, factors = mix(support, compared, fixed, groups)
    if compared is not fitted:
        members = [member.refitted(fitted) for member in members]
    return AveragedSolver(support, plain, members, shares, factors)


def _mix_for_classes(
    support: SupportSet, compared: SupportSet, fixed: FixedHyperparameters, groups: Tensor
) -> _Mixture:
    """Weigh a regression on one-hot classes and the probit processes."""
    plain = best_single_process(support, fixed, groups)
    pulled_in, stepped = _warped(start_for_columns(plain, fixed), support, groups)
    starts = list(dict.fromkeys([pulled_in, stepped, pulled_in._replace(covariance=LINEAR)]))
    starts = starts[: MOST_LATENT // latent_functions(support)]
    probits = [tune_probit(start, support, groups) for start in starts]
    candidates: list[Member] = [OneHotProcess.fit(compared, plain)]
    candidates += [ProbitProcess(compared, settings) for settings in probits]
    left_out = [each.hold_out() for each in candidates]
    kept, shares = _kept_members(left_out, compared, _most_members(support))
    members = [candidates[number] for number in kept]
    return _Mixture(plain, members, shares, torch.ones_like(shares))


def _mix_for_targets(
    support: SupportSet, compared: SupportSet, fixed: FixedHyperparameters, groups: Tensor
) -> _Mixture:
    """Weigh the regressions, for their means and then for their variances."""
    plain = plain_process(support, fixed)
    candidates = _regressions(plain, support, compared, fixed, groups)
    # Copies of a real target say nothing of how well a process predicts it.
    left_out = [each.leave_points_out() for each in candidates]
    kept, shares = _kept_members(left_out, compared, _most_members(support))
    members = [candidates[number] for number in kept]
    left_out = [left_out[number] for number in kept]
    mean = torch.stack([each.mean for each in left_out], -1) @ shares
    return _Mixture(plain, members, shares, variance_factors(left_out, mean, compared))


def _regressions(
    plain: Hyperparameters,
    support: SupportSet,
    compared: SupportSet,
    fixed: FixedHyperparameters,
    groups: Tensor,
) -> list[TargetProcess]:
    """The candidates for real targets, tuned on ``support`` and fitted to ``compared``."""
    start = start_for_columns(plain, fixed)
    pulled_in, stepped = _warped(start, support, groups)
    linear = start._replace(covariance=LINEAR)
    # An RBF that suits the compared sample is too smooth for many more points.
    smooth = start._replace(covariance="rbf" if len(support) <= COMPARED else "matern52")
    rough = pulled_in._replace(covariance="exponential")
    starts = dict.fromkeys([start, smooth, rough, stepped, linear])
    tuned = [tune_columns(each, support, fixed, groups) for each in starts]
    on_targets = [TargetProcess.fit(compared, each) for each in [plain, *tuned]]
    candidates = _extrapolating(on_targets, support, groups)
    if suits_logarithm(support):
        logarithms = with_logarithms(support)
        tuned = [tune_columns(each, logarithms, fixed, groups) for each in (pulled_in, linear)]
        on_logarithms = [LogTargetProcess.fit(compared, each) for each in tuned]
        candidates += _extrapolating(on_logarithms, support, groups)
    return candidates


def _warped(
    start: Hyperparameters, support: SupportSet, groups: Tensor
) -> tuple[Hyperparameters, Hyperparameters]:
    """``start`` with its columns' tails pulled in, and with their steps, if any column has such."""
    warped = warpable(support.points, groups)
    if not warped:
        return start, start
    pulled_in = start._replace(warp="asinh", warped=warped)
    return pulled_in, pulled_in._replace(warp="steps") if len(warped) <= MOST_STEPPED else pulled_in


def _extrapolating(
    processes: Sequence[TargetProcess], support: SupportSet, groups: Tensor
) -> list[TargetProcess]:
    """Copies of processes on the same targets, which all follow the linear one's slopes."""
    places = torch.tensor(warpable(support.points, groups), dtype=torch.long)
    extrapolation = fit_extrapolation([each.solver for each in processes], support.points, places)
    return [replace(each, extrapolation=extrapolation) for each in processes]


def _most_members(support: SupportSet) -> int:
    factors_of_each = latent_functions(support) if support.has_classes else 1
    within_memory = MOST_ENTRIES // (factors_of_each * len(support) ** 2)
    return max(1, min(within_memory, MAX_MEMBERS))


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
