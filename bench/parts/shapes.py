"""Shapes off the benchmark, each against straightforward torch: common ones, or random ones."""

import secrets
import statistics
from collections.abc import Iterable, Iterator
from functools import partial

from bench import odd_shapes
from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import Cases, by_case, milliseconds, ratio, table, times_as_fast, verdict
from bench.odd_shapes import Shape
from fastvrf.diagnostics.answers import WrongAnswerError

RIVAL = "straightforward"
RANDOM_SHAPES = 300
LISTED = 25  # a table has this many of the worst
NOTICED = 2e-4  # seconds, below which a call is mostly Python
SLOW = 1.2  # our time over torch's, above which a call is slow
SLOWEST = 2  # the same ratio, which no call may pass
MEAN = 2  # the speed-up to reach, as a geometric mean


def common_cases(options: Options) -> Iterator[Case]:
    shapes = odd_shapes.COMMON[-2:-1] if options.smoke else odd_shapes.COMMON
    return _cases("common-shape", shapes, options.device)


def random_cases(options: Options) -> Iterator[Case]:
    seed = options.seed
    if seed is None:  # a fresh one, so that nothing can have been tuned to its shapes
        seed = 0 if options.smoke else secrets.randbelow(10**6)
    count = 3 if options.smoke else RANDOM_SHAPES
    distinct: dict[str, Shape] = {}
    for shape in odd_shapes.random_shapes(seed):
        distinct[str(shape)] = shape
        if len(distinct) == count:
            break
    return _cases("random-shape", distinct.values(), options.device, seed=seed)


def _cases(kind: str, shapes: Iterable[Shape], device: str, **figures: int) -> Iterator[Case]:
    for shape in shapes:
        set_up = partial(_set_up, shape, device, figures)
        yield Case(f"{kind} {shape}", ["fastvrf", RIVAL], set_up, turn_seconds=0.02)


def _set_up(shape: Shape, device: str, figures: dict[str, int]) -> Prepare:
    error = odd_shapes.error(shape, device)
    if not error <= 1:
        raise WrongAnswerError(error)
    inputs = odd_shapes.inputs(shape, 0, device)
    runs = {"fastvrf": odd_shapes.ours(shape, inputs), RIVAL: odd_shapes.rival(shape, inputs)}
    return lambda contender: Prepared(runs[contender], figures)


def _timed(kind: str, results: Results) -> Cases:
    """Gather the cases in which both were timed, the worst first."""
    timed = {case: rows for case, rows in by_case(results, kind).items() if ratio(rows, RIVAL)}
    return dict(sorted(timed.items(), key=lambda item: ratio(item[1], RIVAL)))


def tables(kind: str, results: Results) -> list[str]:
    """Write the table of the worst shapes, and the mean of all."""
    timed = _timed(kind, results)
    if not timed:
        return []
    worst = []
    for case, rows in list(timed.items())[:LISTED]:
        times = [milliseconds(rows[name]) for name in ("fastvrf", RIVAL)]
        worst.append([case, *times, times_as_fast(ratio(rows, RIVAL))])
    mean = statistics.geometric_mean(ratio(rows, RIVAL) for rows in timed.values())
    seeds = dict.fromkeys(rows[RIVAL]["seed"] for rows in timed.values() if "seed" in rows[RIVAL])
    origin = "".join(f" Shapes were drawn with `--seed {seed}`." for seed in seeds)
    return [
        table("The worst shapes", ["case", "fastvrf, ms", "PyTorch, ms", "speed-up"], worst),
        f"The geometric mean of {len(timed)} speed-ups is {mean:.2f}× (target {MEAN}).{origin}",
    ]


def targets(kind: str, count: int, percent: float, results: Results) -> Iterator[Target]:
    """Judge the calls that take long enough to notice.

    Args:
        count: the shapes of a whole run. With fewer, no target is met.
        percent: the share of those calls that may be slow.
    """
    timed = _timed(kind, results)
    slowdowns = {
        case: ratio(rows, "fastvrf", RIVAL)
        for case, rows in timed.items()
        if rows["fastvrf"]["seconds"] > NOTICED
    }
    if not slowdowns:
        return

    def judged(figure: float, most: float) -> str:
        if len(timed) < count:
            return f"(incomplete; the aim is {most})"
        return verdict(most, figure <= most)

    slow = sum(slowdown > SLOW for slowdown in slowdowns.values())
    share = 100 * slow / len(slowdowns)
    calls = f"{len(timed)} {kind.replace('-', ' ')}s, of those over {1e3 * NOTICED} ms"
    yield (
        f"{calls}: over {SLOW} times PyTorch's time",
        f"{slow} of {len(slowdowns)}, or {share:.1f}% {judged(share, percent)}",
    )
    case, worst = next(iter(slowdowns.items()))
    yield f"{calls}: the worst, {case}", f"{worst:.2f} times its time {judged(worst, SLOWEST)}"


COMMON_PART = Part(
    common_cases,
    partial(tables, "common-shape"),
    partial(targets, "common-shape", len(odd_shapes.COMMON), 0),
    in_manual=False,
)
RANDOM_PART = Part(
    random_cases,
    partial(tables, "random-shape"),
    partial(targets, "random-shape", RANDOM_SHAPES, 3),
    in_manual=False,
)
