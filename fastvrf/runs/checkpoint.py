"""All that it takes to go on training, and its file, ``checkpoint.safetensors``."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from fastvrf.data.io.files import read_tensors, write_tensors
from fastvrf.errors import InputError, named
from fastvrf.runs.digests import Weights
from fastvrf.runs.extra_state import packed, unpacked
from fastvrf.runs.folder import KeptWeights, Progress
from fastvrf.runs.metrics import Record, best_validation


class StepState(NamedTuple):
    moments: dict[str, Tensor]  # the optimizers', as "parameter/key"
    totals: dict[str, float]  # of each loss, since the last mean
    calls: int


class Checkpoint(NamedTuple):
    """A training's state. It has no generator, as all draws follow from the seed and the step."""

    weights: Weights
    progress: Progress
    step: StepState
    best: Weights  # empty until a validation
    records: tuple[Record, ...]

    @property
    def kept(self) -> KeptWeights:
        """The weights to use: the best validated, or else the latest."""
        if (best := best_validation(self.records)) is None:
            return KeptWeights(self.weights, self.progress)
        return KeptWeights(self.best, Progress(self.progress.status, best["step"], best["seconds"]))

    def renamed(self, rename: Callable[[Weights], Weights]) -> "Checkpoint":
        """Apply ``rename`` to the weights and to their moments. It may also split and join them."""
        by_key: dict[str, Weights] = defaultdict(dict)
        for path, moment in self.step.moments.items():
            name, key = path.rsplit("/", 1)
            by_key[key][name] = moment.expand_as(self.weights[name])  # "step" is one number
        moments = {
            f"{name}/{key}": moment[(0,) * moment.ndim] if key == "step" else moment
            for key, named in by_key.items()
            for name, moment in rename(named).items()
        }
        step = self.step._replace(moments=moments)
        return self._replace(weights=rename(self.weights), best=rename(self.best), step=step)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint as one safetensors file."""
    groups = {
        "weights": checkpoint.weights,
        "best": checkpoint.best,
        "moments": checkpoint.step.moments,
    }
    state = {
        f"{group}/{name}": value for group, named in groups.items() for name, value in named.items()
    }
    tensors, header = packed(state)
    header |= {
        "progress": json.dumps(checkpoint.progress._asdict()),
        "losses": json.dumps({"totals": checkpoint.step.totals, "calls": checkpoint.step.calls}),
        "metrics": json.dumps(checkpoint.records),
    }
    write_tensors(path, tensors, header)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read what ``write_checkpoint`` wrote, and refuse a damaged file."""
    groups: dict[str, Weights] = {"weights": {}, "best": {}, "moments": {}}
    try:
        tensors, texts = read_tensors(path)
        header = {key: json.loads(text) for key, text in texts.items()}
        tensors = {key: tensor.clone() for key, tensor in tensors.items()}  # the file is replaced
        for key, value in unpacked(tensors, texts).items():
            group, name = key.split("/", 1)
            groups[group][name] = value
        if any(path.rsplit("/", 1)[0] not in groups["weights"] for path in groups["moments"]):
            raise ValueError("a moment has no weight")
        step = StepState(groups["moments"], **header["losses"])
        progress = Progress(**header["progress"])
        records = tuple(header["metrics"])
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged; to start again, use {named('overwrite', True)}"
        ) from error
    return Checkpoint(groups["weights"], progress, step, groups["best"], records)
