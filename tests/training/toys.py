"""Small tasks and a small backbone, as a user would make them."""

import numpy as np
import torch
from torch import nn

from fastvrf import methods
from fastvrf.data import ClassTasks, RegressionTasks
from fastvrf.methods import Method

EVERY_METHOD = [
    kind
    for kind in map(vars(methods).get, methods.__all__)
    if issubclass(kind, Method) and not kind.__abstractmethods__
]


def blobs(seed=0, classes=12):
    """Only the first four of eight coordinates tell the class."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(classes * 20) % classes)
    x = random.normal(size=(len(labels), 8)) * np.repeat([0.2, 2], 4)
    x[:, :4] += random.normal(size=(classes, 4))[labels]
    return ClassTasks(x, labels)


def lines(seed=0, outputs=1, unit=1):
    random = np.random.default_rng(seed)
    groups, x = np.arange(600) % 20, random.normal(size=(600, 8))
    y = x[:, :1] * random.normal(size=(20, outputs))[groups] + 3
    return RegressionTasks(x * unit, y * unit, groups)


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Dropout(0.05), nn.Linear(16, 6))


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
