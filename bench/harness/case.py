"""What a part of the benchmarks gives the harness: its cases, and the tables of their results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bench.harness.options import TURNS, Options
from bench.harness.result_files import Results

Target = tuple[str, str]  # what is measured, and its figure beside the aim


class Prepared(NamedTuple):
    """A contender whose answer has been checked."""

    run: Callable[[], Any]
    figures: Mapping[str, Any] = {}  # to store beside its time, such as its error


Prepare = Callable[[str], Prepared]


@dataclass(frozen=True, eq=False)
class Case:
    """One problem, on which its contenders are timed in turn.

    Args:
        name: its first word tells a part's tables which results are theirs.
        contenders: the names of ours and of the rivals.
        set_up: makes the inputs, and returns the function that prepares a contender by its name.
            That function raises if the answer is wrong, and may leave the contender out with
            ``pytest.skip``.
        context: gives the context that a contender is prepared and timed in.
        most_turns: a limit below that of ``--turns``.
        turn_seconds: a contender's call is repeated for about this long in each turn.
        measures_itself: the call is made only once, and returns the figures to store.
    """

    name: str
    contenders: Sequence[str]
    set_up: Callable[[], Prepare]
    context: Callable[[str], AbstractContextManager[object]] = nullcontext
    most_turns: int = TURNS
    turn_seconds: float = 0.15
    measures_itself: bool = False


def timing_only(runs: Mapping[str, Callable[[], Any]]) -> Prepare:
    """Prepare contenders that are already checked, and have no figures of their own."""
    return lambda contender: Prepared(runs[contender])


class Part(NamedTuple):
    """One choice of ``--parts``. Given results without its cases, its functions give nothing.

    Args:
        cases: lists what to time, and makes no input yet.
        tables: words the results, as Markdown.
        targets: sets each figure that has a target beside it.
        draw: draws its chart into the manual's folder.
        in_manual: whether ``bench.report`` puts its tables in the manual. A run prints them all.
        cpu_only: whether it refuses ``--device cuda``.
    """

    cases: Callable[[Options], Iterable[Case]]
    tables: Callable[[Results], list[str]]
    targets: Callable[[Results], Iterable[Target]] = lambda results: ()
    draw: Callable[[Results, Path], None] | None = None
    in_manual: bool = True
    cpu_only: bool = False
