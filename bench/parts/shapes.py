"""Shapes off the benchmark, each against straightforward torch: common ones, or random ones."""

import statistics
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from bench import odd_shapes
from bench.harness.case import Case, Part, Prepare, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import by_case, milliseconds, ratio, table, times_as_fast
from bench.odd_shapes import Shape
from fastvrf.diagnostics.answers import WrongAnswerError

RIVAL = "straightforward"
RANDOM_SHAPES = 300
LISTED = 25  # a table has this many of the worst
NOTICED = 2e-4  # seconds, below which a call is mostly Python
LIMIT, MEAN = 1.2, 2  # the targets: our time over torch's in any case, and the mean speed-up


def common_cases(options: Options) -> Iterator[Case]:
    shapes = odd_shapes.COMMON[-2:-1] if options.smoke else odd_shapes.COMMON
    return _cases("common-shape", shapes, options.device)


def random_cases(options: Options) -> Iterator[Case]:
    shapes = islice(odd_shapes.random_shapes(options.seed), 3 if options.smoke else RANDOM_SHAPES)
    return _cases("random-shape", shapes, options.device)


def _cases(kind: str, shapes: Iterable[Shape], device: str) -> Iterator[Case]:
    named = {f"{kind} {shape}": shape for shape in shapes}
    for name, shape in named.items():
        yield Case(name, ["fastvrf", RIVAL], partial(_set_up, shape, device), turn_seconds=0.02)


def _set_up(shape: Shape, device: str) -> Prepare:
    error = odd_shapes.error(shape, device)
    if not error <= 1:
        raise WrongAnswerError(error)
    inputs = odd_shapes.inputs(shape, 0, device)
    return timing_only(
        {"fastvrf": odd_shapes.ours(shape, inputs), RIVAL: odd_shapes.rival(shape, inputs)}
    )


def tables(kind: str, results: Results) -> list[str]:
    """Write the table of the worst shapes, and sum up all of them."""
    timed = {case: rows for case, rows in by_case(results, kind).items() if ratio(rows, RIVAL)}
    if not timed:
        return []
    speed_ups = {case: ratio(rows, RIVAL) for case, rows in timed.items()}
    worst = []
    for case in sorted(timed, key=speed_ups.get)[:LISTED]:
        times = [milliseconds(timed[case][name]) for name in ("fastvrf", RIVAL)]
        worst.append([case, *times, times_as_fast(speed_ups[case])])
    mean = statistics.geometric_mean(speed_ups.values())
    slowdowns = [
        1 / speed_ups[case] for case in timed if timed[case]["fastvrf"]["seconds"] > NOTICED
    ]
    slow = sum(slowdown > LIMIT for slowdown in slowdowns)
    twice = sum(slowdown > 2 for slowdown in slowdowns)
    return [
        table("The worst shapes", ["case", "fastvrf, ms", "PyTorch, ms", "speed-up"], worst),
        f"The geometric mean of {len(timed)} speed-ups is {mean:.2f}× (target {MEAN}). Of the "
        f"{len(slowdowns)} calls over {1e3 * NOTICED} ms, {slow} take over {LIMIT} times "
        f"PyTorch's time (target 0), and {twice} over twice.",
    ]


COMMON_PART = Part(common_cases, partial(tables, "common-shape"), in_manual=False)
RANDOM_PART = Part(random_cases, partial(tables, "random-shape"), in_manual=False)
