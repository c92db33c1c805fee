"""Modules, state_dicts, draws, posteriors and an exported program."""

import pickle
from pathlib import Path

import torch
from torch import nn

import fastvrf
from fastvrf import GaussianBases, HadamardDraws, covariances, methods
from fastvrf.data import ClassTasks, RegressionTasks
from fastvrf.nn import GPHead, MetaVRFHead, RandomFeatures, RidgeHead, StreamingRidge
from fastvrf.training import train
from tests.releases import objects as first
from tests.releases.second import numbers

POINTS = numbers(2, 13, 4)
X, QUERY, Y = POINTS[:, :6], POINTS[:, 6:], torch.eye(3).repeat(2, 2, 1)
WEIGHTS = torch.tensor([1.0, 2.0, 0.0, 0.5, 1.0, 3.0])


def _head(*sizes, **options):
    return MetaVRFHead(4, *sizes, layers=1, context="none", **options)


def _redrawn(head, *sizes):
    head.redraw(*sizes)
    return head


MODULES = {
    "sincos features": lambda: RandomFeatures(4, 8, activation="sincos"),
    "relu features": lambda: RandomFeatures(4, 8, activation="relu", kind="orthogonal"),
    "hadamard features": lambda: RandomFeatures(4, 80, kind="hadamard"),
    "ridge head": lambda: RidgeHead(RandomFeatures(4, 8), logit_scale=10),
    "hadamard ridge head": lambda: RidgeHead(RandomFeatures(4, 16, kind="hadamard")),
    "stream": lambda: StreamingRidge(RandomFeatures(4, 8), ridge=0.3),
    "hadamard stream": lambda: StreamingRidge(RandomFeatures(4, 16, kind="hadamard")),
    "relu stream": lambda: StreamingRidge(RandomFeatures(4, 8, activation="relu")),
    "head": lambda: MetaVRFHead(4, 8, layers=1),
    "unnormalized head": lambda: _head(8, normalize=False, prior="attention"),
    "hadamard head": lambda: _head(16, hadamard=True),
    "redrawn hadamard head": lambda: _redrawn(_head(8, hadamard=True), 5, 2),
    "prototypes head": lambda: _head("exact", prototypes=True),
    "spectra head": lambda: _head("exact", spectra=3, logit_scale=None, ridge_floor=1e-6),
    "process": lambda: GPHead("matern-1.5"),
    "spectral process": lambda: GPHead("spectral", 0.05, width=4),
}
CLASSIFYING = {
    "MetaVRF": {},
    "DKT": {},
    "R2D2": {},
    "ProtoNet": {},
    "MatchingNet": {},
    "MAML": {"inner_steps": 2, "inner_rate": 0.1},
    "FeatureTransfer": {"inner_steps": 3},
    "BaselinePlusPlus": {"inner_steps": 3},
}
REGRESSING = {"MetaVRF": {}, "DKT": {}, "R2D2": {}, "MAML": {}, "FeatureTransfer": {}}
METHODS = [
    *(f"{name} for classes" for name in CLASSIFYING),
    *(f"{name} for regression" for name in REGRESSING),
]


def untrained(name):
    if name in MODULES:
        return MODULES[name]()
    method, _, task = name.split()
    options = (CLASSIFYING if task == "classes" else REGRESSING)[method]
    return getattr(methods, method)(nn.Linear(4, 4), **options)


def _trained(name):
    module = untrained(name)
    if isinstance(module, StreamingRidge):
        module.update(X[0], Y[0], WEIGHTS)
        module.update(X[1], Y[1, :, :2])
    if name in MODULES:
        return module.eval()
    inputs, groups = numbers(120, 4), torch.arange(120) % 6
    tasks = ClassTasks(inputs, groups)
    if name.endswith("regression"):
        tasks = RegressionTasks(inputs, 1 + 3 * inputs[:, :3].cumsum(1), groups)
    return train(module, tasks, steps=2, progress=False)


def _posteriors():
    covariance = 2.0 * covariances.Matern(torch.tensor([1.0, 2.0, 3.0, 4.0]), nu=1.5)
    return {
        "posterior": fastvrf.gp_fit(covariance, X, Y, 0.1),
        "weighted posterior": fastvrf.gp_fit(covariance, X, Y, 0.1, sample_weight=WEIGHTS),
    }


def _draws():
    widths = {"narrow draws": 4, "draws of half a block": 32, "wide draws": 100}
    return {name: HadamardDraws.sample(150, width) for name, width in widths.items()}


class Operators(nn.Module):
    """The operators of the first release's program, and what this release added to them."""

    def __init__(self):
        super().__init__()
        self.first = first.Operators()
        self.hadamard = RidgeHead(RandomFeatures(4, 16, kind="hadamard"), learn_ridge=False)
        self.sincos = RandomFeatures(4, 8, activation="sincos")
        self.relu = RandomFeatures(4, 8, activation="relu")
        self.weights = nn.Buffer(WEIGHTS.clone())

    def forward(self, x, y, query):
        posterior = fastvrf.gp_fit(covariances.RBF(2.0), x, y, 0.1, sample_weight=self.weights)
        results = [
            self.first(x, y, query),
            self.hadamard(x, y, query, sample_weight=self.weights),
            self.hadamard.features.gram(x, query),
            self.sincos.gram(x),
            self.relu(x),
            *posterior.predict(query),
            *fastvrf.krr_path(self.relu.gram(x), y, [0.1, 1.0]),
        ]
        return _joined(results)


def _joined(results):
    return torch.cat([result.flatten().float() for result in results if result is not None])


@torch.no_grad()
def answer(stored):
    if isinstance(stored, HadamardDraws):
        x, bias = numbers(5, stored.width) / stored.width**0.5, 3 * numbers(150)
        bases = GaussianBases(numbers(stored.width), 2 + numbers(stored.width), stored)
        return _joined([fastvrf.rff_features(x, omega, bias) for omega in (stored, bases)])
    if isinstance(stored, RandomFeatures):
        return stored(X)
    if isinstance(stored, StreamingRidge):
        return _joined([stored(QUERY), stored.variance(QUERY), torch.tensor(stored.count)])
    if isinstance(stored, GPHead):
        return _joined(stored(X, Y, QUERY, "diagonal"))
    if isinstance(stored, methods.DKT):
        return _joined(stored.predict_with_variance(X, Y, QUERY))
    if isinstance(stored, methods.Method):
        return stored.predict(X, Y, QUERY)
    if isinstance(stored, nn.Module):
        return stored(X, Y, QUERY)
    updated = stored.update(QUERY[:, :2], Y[:, :2])
    moments = [*stored.predict(QUERY), *stored.leave_one_out(), *updated.predict(QUERY)]
    return _joined([*moments, stored.log_marginal()])


def store():
    torch.manual_seed(0)
    modules = {name: _trained(name) for name in (*MODULES, *METHODS)}
    torch.save({name: module.state_dict() for name, module in modules.items()}, "state.pt")
    answers = {name: answer(module) for name, module in modules.items()}
    torch.save(modules, "whole.pt")  # after the answers, with the solutions that the streams keep
    draws, posteriors, operators = _draws(), _posteriors(), Operators().eval()
    torch.save(draws, "draws.pt")
    Path("posteriors.pickle").write_bytes(pickle.dumps(posteriors))
    program = torch.export.export(operators, (X.contiguous(), Y, QUERY.contiguous()))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the paths of the machine
    torch.export.save(program, "program.pt2")
    others = draws | posteriors | {"program": operators}
    torch.save(answers | {name: answer(other) for name, other in others.items()}, "answers.pt")
