"""A stored run on held-out tasks: what ``fastvrf eval`` and the figures share."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import torch

from fastvrf.data.datasets import find_columns, find_dataset
from fastvrf.data.episodes import SPLITS, Tasks, TaskShape
from fastvrf.data.trained_classes import require_untrained
from fastvrf.errors import InputError, named
from fastvrf.evaluation import scoring
from fastvrf.evaluation.variants import bases_of
from fastvrf.methods.checks import require_choice, require_counts, require_range, require_seed
from fastvrf.methods.method import Method
from fastvrf.methods.spec import FeatureCount
from fastvrf.runs.folder import Run


@dataclass(frozen=True, kw_only=True)
class HeldOutSplit:
    """Which tasks are scored, and where. None stands for the run's own."""

    data: Path | None = None
    dataset: str | None = None
    split: str = "test"
    episodes: int = 1000
    seed: int = 0
    device: torch.device

    def __post_init__(self) -> None:
        require_choice(named("split"), self.split, SPLITS)
        require_range(named("episodes"), self.episodes, 2)
        require_seed(named("seed"), self.seed)


class RunEvaluator:
    """Scores one run at any shape and number of bases, and embeds the split only once."""

    def __init__(self, run: Run, held_out: HeldOutSplit) -> None:
        self.config = run.config
        self.held_out = held_out
        self.model = run.model.to(held_out.device)
        self.dataset = held_out.dataset or run.config.data.dataset
        self._loaded: dict[str, Tasks] = {}
        self._embedded: dict[str, Tasks] = {}
        self.tasks = self.split(held_out.split)

    def _load(self, split: str) -> Tasks:
        """Load one split of the data set. Only the train split may hold classes of the training."""
        config = self.config.data
        if not self.dataset:
            raise InputError(
                f"the run's tasks were made in Python; name some with {named('dataset')}"
            )
        grouped = Path(self.dataset).is_file() and not config.has_classes
        columns = (config.columns or find_columns(self.dataset)) if grouped else None
        source = find_dataset(self.dataset, levels=config.levels, columns=columns)
        if source.resized is not None and len(config.input_shape) == 3:
            source = source.resized(config.input_shape[-1])
        facts = ("input_shape", "has_classes", "outputs")
        if any(getattr(source, name) != getattr(config, name) for name in facts):
            raise InputError(
                f"{named('dataset', self.dataset)} has other inputs or targets than "
                f"{config.dataset or 'the run'} had"
            )
        if self.dataset != config.dataset:  # the run's own was checked when it began
            source.require_precision()
        tasks = source.load(self._data_folder, split, self.held_out.device)
        if split != "train":
            require_untrained(self._trained_on, tasks, self.dataset)
        return tasks

    @property
    def _data_folder(self) -> Path | None:
        """The folder of benchmarks: the one that was given, or else the run's if it exists."""
        own = self.config.data.data
        if self.held_out.data is None and own is not None and Path(own).is_dir():
            return Path(own)
        return self.held_out.data

    @cached_property
    def _trained_on(self) -> str:
        return self.model.trained_classes.marks_for(self.dataset, self._data_folder)

    @property
    def embedded(self) -> Tasks:
        """The split that is being scored, with features for inputs."""
        return self.embedded_split(self.held_out.split)

    def split(self, name: str) -> Tasks:
        """Return one split of the data set, which is loaded only once."""
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def embedded_split(self, name: str) -> Tasks:
        """Return one split with features for inputs, which are computed only once."""
        if name not in self._embedded:
            self._embedded[name] = scoring.embed_inputs(self.model, self.split(name))
        return self._embedded[name]

    @property
    def bases(self) -> FeatureCount | None:
        """The number of random features that the run was trained with, if its method has any."""
        return bases_of(self.model)

    def shape(
        self, way: int | None = None, shot: int | None = None, queries: int | None = None
    ) -> TaskShape:
        """Return a shape to score at; by default with the way and shot of the training."""
        require_counts(way=way, shot=shot, queries=queries)
        way = way or self.config.training.way
        shot = shot or self.config.training.shot
        return scoring.evaluation_shape(self.tasks, way, shot, queries)

    def shapes(
        self, ways: list[int] | None, shots: list[int] | None, queries: int | None = None
    ) -> list[TaskShape]:
        """Return a shape for each pair of a way and a shot; by default those of the training."""
        own = self.config.training
        pairs = product(ways or [own.way], shots or [own.shot])
        return [self.shape(way, shot, queries) for way, shot in pairs]

    def score(
        self,
        shape: TaskShape,
        model: Method | None = None,
        report: scoring.Report = lambda done: None,
        interval: float | None = None,
    ) -> scoring.Score:
        """Score the run's model, or one from ``with_bases``, on the split's episodes."""
        episodes, seed = self.held_out.episodes, self.held_out.seed
        model = model or self.model
        return scoring.score(model, self.embedded, shape, episodes, seed, report, interval)
