"""The options that ``python -m bench`` and ``pytest bench`` share."""

import argparse
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

import pytest

from bench.harness.result_files import OUT_OF_TIME

TURNS = 5  # contenders take turns, so that a noisy moment does not fall on one of them
DEFAULT_PARTS = ("jobs", "operators", "scaling")


def add_options(add: Callable[..., object], parts: Iterable[str]) -> None:
    """Declare the options through argparse's ``add_argument``, or pytest's ``addoption``."""
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--parts", nargs="+", choices=list(parts), default=DEFAULT_PARTS)
    add("--smoke", action="store_true", help="small problems and no Inductor, to test the harness")
    add("--turns", type=int, choices=range(1, TURNS + 1), default=TURNS, help="of each contender")
    add("--seconds", type=float, help="then leave out rivals that are slow to start")
    add("--seed", type=int, help="of the part random-shapes; by default a fresh one")
    add("--data", type=Path, help="the folder of data sets, for large-gp, many-rows and whole-jobs")
    add("--run", type=Path, help="a run of MetaVRF on Omniglot, for the part whole-jobs")


class Options(NamedTuple):
    """What the cases are made from."""

    device: str
    smoke: bool
    turns: int
    deadline: float  # on the monotonic clock
    seed: int | None
    data: Path | None
    run: Path | None

    @classmethod
    def starting_now(cls, parsed: argparse.Namespace) -> Self:
        """Read the options that ``add_options`` declared. ``--seconds`` counts from this call."""
        return cls(
            device=parsed.device,
            smoke=parsed.smoke,
            turns=1 if parsed.smoke else parsed.turns,
            deadline=time.monotonic() + (parsed.seconds or math.inf),
            seed=parsed.seed,
            data=parsed.data,
            run=parsed.run,
        )

    def skip_if_late(self) -> None:
        """Leave out the contender that is being prepared, if ``--seconds`` have passed."""
        if time.monotonic() > self.deadline:
            pytest.skip(OUT_OF_TIME)
