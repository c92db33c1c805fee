"""Users' inputs, labels and targets, in every form that tasks take."""

import pandas as pd
import pytest
import torch
from torch import nn

from fastvrf.data import ClassTasks, RegressionTasks, TaskShape
from fastvrf.methods import DKT, R2D2, ProtoNet
from fastvrf.training import evaluate, train
from tests.training.toys import blobs, lines, network


def test_every_kind_of_input_gives_the_same_tasks():
    x, labels = torch.randn(30, 4), torch.arange(30) % 3
    shape, names = TaskShape(3, 2, 2), pd.Series(list("abc") * 10, index=range(30, 0, -1))
    expected = ClassTasks(x, labels).sample(shape, 0, range(4))
    rows = torch.cat([expected.support_x, expected.query_x], 1)
    classes = labels[torch.cdist(rows, x[None]).argmin(-1)].unflatten(1, (4, 3))
    assert (classes == classes[:, :1]).all()
    for inputs in (
        x.double().numpy(),
        pd.DataFrame(x.numpy()),
        list(x),
        x.tolist(),
        torch.utils.data.TensorDataset(x, labels),
    ):
        torch.testing.assert_close(ClassTasks(inputs, names).sample(shape, 0, range(4)), expected)


def test_rows_may_be_lists_of_scalars():
    x, labels = torch.randn(8, 3), torch.arange(8) % 2
    for rows in (x, (x > 0).numpy()):
        assert ClassTasks([list(row) for row in rows], labels).inputs.shape == (8, 3)


def test_pairs_lose_their_labels_and_fingerprints_keep_their_bits():
    x, labels = torch.arange(8.0), torch.arange(8) % 2
    pairs, shape = torch.utils.data.TensorDataset(x, labels), TaskShape(2, 1, 3)
    episodes = [
        ClassTasks(inputs, labels).sample(shape, 0, range(1)) for inputs in (pairs, x, x.byte())
    ]
    torch.testing.assert_close(episodes[1:], episodes[:1] * 2)


def test_tokens_stay_whole_numbers():
    tasks = ClassTasks(torch.arange(60)[:, None].expand(-1, 3) % 6, torch.arange(60) % 6)
    assert evaluate(train(ProtoNet(nn.EmbeddingBag(6, 4)), tasks, steps=2), tasks).mean == 100


def test_standardize_says_that_it_leaves_whole_numbers():
    tasks = RegressionTasks(torch.arange(60)[:, None] % 6, torch.randn(60), torch.arange(60) % 2)
    with pytest.warns(UserWarning, match="make them floats"):
        train(R2D2(nn.EmbeddingBag(6, 4)), tasks, steps=1, standardize=True)


def test_standardized_data_may_come_in_any_unit():
    small, large = (
        train(DKT(network(), "rbf"), lines(unit=unit), steps=20, standardize=True)
        for unit in (1, 1024)
    )
    task = lines(1).sample(TaskShape(1, 5, 3), 0, range(2))[:3]
    mean, variance = small.predict_with_variance(*task)
    scaled = large.predict_with_variance(*(1024 * part for part in task))
    torch.testing.assert_close(scaled, (1024 * mean, 1024**2 * variance))
    torch.testing.assert_close(small.predict(*task), mean)
    assert abs(mean.mean() - 3) < 1


def test_a_regression_task_has_distinct_rows_of_one_group():
    rows = torch.arange(60.0)
    x, y, query, targets = RegressionTasks(rows, -rows, rows % 6).sample(
        TaskShape(1, 4, 6), 0, range(20)
    )
    assert torch.equal(torch.cat([y, targets], 1), -torch.cat([x, query], 1))
    assert (torch.cat([x, query], 1)[..., 0].sort().values.diff() == 6).all()


def test_a_fault_in_the_validation_data_is_no_divergence():
    odd = ClassTasks([torch.ones(8)] * 7 + [torch.ones(9)], [0, 1] * 4)
    with pytest.raises(ValueError, match=r"inputs\[7\] has shape \[9\]"):
        train(ProtoNet(network()), blobs(), steps=2, validation=odd)
