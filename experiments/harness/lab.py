"""Trains runs by the ``fastvrf`` command, and scores them as ``fastvrf eval`` does."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from fastvrf import cli
from fastvrf.evaluation.scoring import Score
from fastvrf.evaluation.stored_run import HeldOutSplit, RunEvaluator
from fastvrf.runs.folder import load_run

SMOKE_STEPS = 2
SMOKE_EPISODES = 4

WayAndShot = tuple[int, int]


@dataclass(frozen=True)
class Lab:
    """Where an experiment keeps its files, and whether it runs in earnest.

    Attributes:
        runs: the folder of run folders. A finished run is not trained again.
        docs: the manual's folder, which gets the figures.
        smoke: take only a few steps and episodes, to test the experiment itself.
    """

    runs: Path
    docs: Path
    smoke: bool = False

    @property
    def data(self) -> Path:
        """The folder of data sets."""
        return Path(os.environ.get("FASTVRF_DATA", "."))

    def train(self, name: str, arguments: str) -> Path:
        """Run ``fastvrf train`` with these arguments, and return the run's folder."""
        folder = self.runs / name
        words = ["train", *shlex.split(arguments), "--out", str(folder), "--resume"]
        if self.smoke:
            words += ["--steps", str(SMOKE_STEPS)]
        _run_command(words)
        return folder

    def train_variant(self, family: str, arguments: str, flags: str) -> Path:
        """Train with further flags, in a folder of the family that is named after those flags."""
        name = "-".join(word.lstrip("-") for word in flags.split()) or "default"
        return self.train(f"{family}/{name}", f"{arguments} {flags}")

    def evaluator(
        self, run: Path, episodes: int, split: str = "test", dataset: str | None = None
    ) -> RunEvaluator:
        """Load a run, to score it on this many episodes."""
        held_out = HeldOutSplit(
            data=self.data,
            dataset=dataset,
            split=split,
            episodes=self.episodes(episodes),
            device=torch.device("cpu"),
        )
        return RunEvaluator(load_run(run), held_out)

    def scores(
        self, run: Path, shapes: Iterable[WayAndShot], episodes: int, split: str = "test"
    ) -> list[Score]:
        """Score a run at each shape. Every run meets the same episodes."""
        evaluator = self.evaluator(run, episodes, split)
        return [evaluator.score(evaluator.shape(*shape)) for shape in shapes]

    def episodes(self, count: int) -> int:
        """Return how many episodes to score, where a real experiment takes ``count``."""
        return SMOKE_EPISODES if self.smoke else count

    def plot(
        self, arguments: str, runs: Iterable[tuple[str, Path]], name: str, episodes: int = 0
    ) -> None:
        """Draw one of the manual's figures by ``fastvrf plot``, from labels and their runs."""
        figure = self.docs / "figures" / f"{name}.png"
        words = ["plot", *shlex.split(arguments), "--out", str(figure)]
        for label, run in runs:
            words += [str(run), "--label", label]
        if episodes:
            words += ["--episodes", str(self.episodes(episodes))]
        _run_command(words)


def _run_command(words: list[str]) -> None:
    print("fastvrf", shlex.join(words), flush=True)
    if status := cli.main(words):
        raise SystemExit(status)
