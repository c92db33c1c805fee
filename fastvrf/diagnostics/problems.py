"""The test problems: their sizes, and the generator of their inputs.

Sizes have the manual's letters: n support points, m queries, d their width, D random features
and C outputs.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import reference

Tensors = dict[str, Tensor]


class RandomTensors:
    """A seeded source of float32 inputs, which leaves torch's own generator alone."""

    def __init__(self, seed: int = 0, device: str = "cpu") -> None:
        self.device = device
        self.generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        """Draw standard normal numbers."""
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        """Draw numbers between 0 and 1."""
        return torch.rand(shape, generator=self.generator, device=self.device)

    def positive(self, *shape: int) -> Tensor:
        """Draw numbers between 0.5 and 1.5, such as lengthscales."""
        return self.normal(*shape).sigmoid() + 0.5

    def phases(self, *shape: int) -> Tensor:
        """Draw angles that cover a whole turn: the bias of random features."""
        return math.tau * self.uniform(*shape)

    def points(self, *shape: int) -> Tensor:
        """Draw rows of about unit length, which lie about √2 apart."""
        return self.normal(*shape) / math.sqrt(shape[-1])


class Sizes(NamedTuple):
    """The sizes of a problem that every operator can be given, by their letters."""

    T: int  # tasks
    n: int
    m: int
    d: int
    D: int
    C: int


class Workload(NamedTuple):
    """A batch of tasks that is timed, with its name in tables."""

    name: str
    tasks: int
    n: int
    m: int = 0
    d: int = 0
    D: int = 0
    C: int = 1


class Cell(NamedTuple):
    """One job on one workload: a row in a table of timings."""

    job: str  # gram, predict, train or solve
    workload: Workload
    in_mean: bool = True  # whether it counts in its job's mean speed-up

    def __str__(self) -> str:
        return f"{self.job}-{self.workload.name}"

    def operations(self) -> float:
        """Count the floating-point operations that any method needs, without recomputation."""
        _, tasks, n, m, d, bases, outputs = self.workload
        solve = n**3 / 3 + 2 * n * n * outputs
        predict = 2 * (n + m) * (d + outputs) * bases + n * n * bases + solve
        gram = 2 * n * d * bases + n * n * bases
        per_task = {"gram": gram, "predict": predict, "train": 3 * predict, "solve": solve}
        return tasks * per_task[self.job]


def job_inputs(cell: Cell, device: str) -> Tensors:
    """Draw the inputs of a timed job on the device, and no tensor that the job does not read."""
    _, tasks, n, m, d, bases, outputs = cell.workload
    random = RandomTensors(device=device)
    x = random.points(tasks, n, d)
    bias = random.phases(bases)
    if cell.job == "gram":
        return {"x": x, "omega": random.normal(tasks, bases, d), "bias": bias}
    y = random.normal(tasks, n, outputs)
    draws = random.normal(bases, d)
    ridge = torch.tensor(0.1, device=device)
    if cell.job == "solve":
        return {"gram": reference.rff_gram(x, draws, bias), "y": y, "ridge": ridge}
    inputs = {
        "x": x,
        "y": y,
        "query": random.points(tasks, m, d),
        "mean": 0.1 * random.normal(tasks, d),
        "std": (0.1 * random.normal(tasks, d)).exp(),
        "draws": draws,
        "bias": bias,
        "ridge": ridge,
    }
    if cell.job == "train":
        inputs["grad"] = random.normal(tasks, m, outputs)  # of the loss, by the predictions
    return inputs


def operator_inputs(sizes: Sizes, device: torch.device, dtype: torch.dtype) -> Tensors:
    """Draw the inputs of all the operators: the same numbers on every device, in every dtype.

    Tasks differ more than a timed job's, and each has its own ridge, so that a mix-up shows.
    """
    tasks, n, m, d, bases, outputs = sizes
    random = RandomTensors()
    x = random.points(tasks, n, d)
    inputs = {
        "x": x,
        "y": random.normal(tasks, n, outputs),
        "query": random.points(tasks, m, d),
        "mean": random.normal(tasks, d).tanh(),
        "std": (random.normal(tasks, d).tanh() / 2).exp(),
        "omega": random.normal(bases, d),  # the draws, which all tasks share
        "bias": random.phases(bases),
        "ridge": 0.1 + random.uniform(tasks),
        "gram": (x @ x.mT - 1).exp(),
        "weights": random.normal(tasks, bases, outputs),
    }
    return {name: tensor.to(device, dtype) for name, tensor in inputs.items()}


def in_float64(inputs: Tensors) -> Tensors:
    """Convert inputs for the reference's true answer. A mask stays as it is."""
    return {
        name: tensor.double() if tensor.is_floating_point() else tensor
        for name, tensor in inputs.items()
    }
