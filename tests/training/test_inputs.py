"""Users' inputs, labels and targets, in every form that tasks take."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import Subset, TensorDataset

from fastvrf.data import ClassTasks, RegressionTasks, TaskShape, load_dataset
from fastvrf.methods import DKT, MAML, R2D2, MetaVRF, ProtoNet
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


def all_inputs(inputs):
    return ClassTasks(inputs, torch.arange(len(inputs)) % 2).embedded(lambda x: x).inputs


@pytest.mark.parametrize("shape", [(1, 3), (2, 3), (3, 1), (2, 2, 2)])
def test_nested_lists_are_taken_whole(shape):
    x = torch.randn(6, *shape, generator=torch.Generator().manual_seed(0))
    labeled = [[(item, "a") for item in x.tolist()], [[item, 0] for item in x]]
    for inputs in (x.tolist(), [list(item.numpy()) for item in x], list(map(list, x)), *labeled):
        assert torch.equal(all_inputs(inputs), x)


@pytest.mark.parametrize(
    "inputs",
    [
        [[[1.0, 2.0, 3.0], [4.0, 5.0]]] * 4,
        [((1.0, 2.0), (3.0, 4.0))] * 4,
        TensorDataset(torch.ones(4, 3), torch.ones(4, 3)),
        TensorDataset(torch.ones(4, 3), torch.ones(4, 3), torch.ones(4)),
        TensorDataset(torch.ones(4), torch.ones(4), torch.ones(4)),
        Subset([[torch.ones(1), torch.ones(1)]] * 4, range(4)),
        [np.ma.masked_equal([1.0, -999.0], -999.0)] * 4,
    ],
    ids=["ragged", "two rows", "two views", "ids and mask", "columns", "a list", "masked"],
)
def test_an_item_that_cannot_be_taken_whole_is_refused(inputs):
    with pytest.raises(ValueError, match=r"^inputs\[0\] "):
        all_inputs(inputs)


def test_a_pair_may_have_as_many_targets_as_inputs():
    x, y = torch.ones(4, 3), torch.zeros(4, 3)
    tasks = RegressionTasks(TensorDataset(x, y), y, [0] * 4)
    assert torch.equal(tasks.embedded(lambda x: x).inputs, x)


def test_rows_of_whole_numbers_among_reals_are_reals():
    tasks = ClassTasks([[1, 2], [3, 4], [0.5, 1], [5, 6]], [0, 1, 0, 1])
    assert tasks.inputs.index_select(0, torch.tensor([0, 1])).dtype == torch.float32


@pytest.mark.parametrize("order", [1, -1])
def test_images_of_bytes_among_reals_are_refused(order):
    images = [torch.ones(3, 4, 4), torch.full((3, 4, 4), 255, dtype=torch.uint8)][::order]
    with pytest.raises(ValueError, match=r"^inputs\[1\] is torch.*one dtype"):
        all_inputs(images * 2)


TIMES, GROUPS = 1.7e9 + np.arange(120.0), np.arange(120) % 6
NEAR_AND_FAR = np.stack([TIMES - 1.7e9, TIMES], 1)


@pytest.mark.parametrize(
    ("inputs", "targets", "name"),
    [
        (NEAR_AND_FAR, GROUPS, "1 of inputs"),
        (NEAR_AND_FAR.tolist(), GROUPS, "1 of inputs"),
        (TensorDataset(torch.from_numpy(NEAR_AND_FAR)), GROUPS, "1 of inputs"),
        (GROUPS, TIMES, "0 of targets"),
        (GROUPS, TIMES.astype(int), "0 of targets"),
    ],
)
def test_values_that_float32_would_merge_are_refused(inputs, targets, name):
    with pytest.raises(ValueError, match=f"^column {name} varies by 35 about 17000000.*subtract"):
        RegressionTasks(inputs, targets, GROUPS)


def test_files_and_fixed_episodes_are_refused_likewise(tmp_path):
    table = pd.DataFrame({"group": GROUPS, "time": TIMES + 0.5, "label": GROUPS / 2})
    table.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=r"^column time of the features in .*a.csv varies"):
        load_dataset(tmp_path / "a.csv")
    np.savez(tmp_path / "a.npz", features=NEAR_AND_FAR, labels=GROUPS)
    with pytest.raises(ValueError, match=r"^column 1 of features in .*a.npz varies"):
        load_dataset(tmp_path / "a.npz")
    x = torch.from_numpy(NEAR_AND_FAR).view(2, 60, 2)
    with pytest.raises(ValueError, match=r"^column 1 of the inputs of episode 0 varies"):
        evaluate(R2D2(nn.Linear(2, 2)), [(x, x[..., :1], x, x[..., :1])])


@pytest.mark.parametrize(
    "column",
    [[1.7e9 + 1] * 3, [0.3, 0.1 + 0.2, 0.3], [0.99999994, 1.0, 1.0000001], [1.7e9, 1.71e9, 1.72e9]],
    ids=["constant", "float64's rounding", "printed float32", "spread out"],
)
def test_values_that_float32_holds_are_taken(column):
    assert torch.equal(all_inputs(np.array(column))[:, 0], torch.tensor(column))


@pytest.mark.parametrize("kind", [MetaVRF, R2D2, DKT, ProtoNet, MAML])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_one_hot_queries_are_classes(kind, dtype):
    episode = blobs().sample(TaskShape(3, 2, 2), 0, range(4))
    one_hot = episode._replace(query_y=torch.eye(3, dtype=dtype)[episode.query_y])
    model = kind(network()).eval()
    score = evaluate(model, [one_hot])
    assert score.metric == "accuracy"
    assert torch.equal(score.each, evaluate(model, [episode]).each)
    torch.testing.assert_close(model(one_hot).losses, model(episode).losses)
    fresh = [kind(network()).eval()(one).losses for one in (one_hot, episode)]
    torch.testing.assert_close(*fresh)
    with pytest.raises(ValueError, match=r"^query_y is .* built for classification"):
        model(one_hot._replace(query_y=one_hot.query_y / 2))


def test_regression_tasks_stay_regression_with_one_hot_targets():
    rows = torch.arange(60)
    tasks = RegressionTasks(rows / 60, torch.eye(3)[rows % 3], rows % 2)
    model = train(R2D2(nn.Linear(1, 2)), tasks, steps=1)
    assert evaluate(model, [tasks.sample(TaskShape(1, 3, 3), 0, range(2))]).metric == "mse"


def test_variation_within_groups_that_float32_would_lose_is_refused(tmp_path):
    groups, seconds = np.arange(1200) % 100, np.arange(1200.0) // 100
    starts = 1.7e9 + 86_400.0 * groups  # each group is a day
    times = starts + seconds
    np.savez(tmp_path / "a.npz", features=times[:, None], targets=seconds, groups=groups)
    for make in [
        lambda: RegressionTasks(times, seconds, groups),
        lambda: RegressionTasks(times[:, None].tolist(), seconds, groups),
        lambda: RegressionTasks(seconds, times, groups),
        lambda: load_dataset(tmp_path / "a.npz"),
    ]:
        with pytest.raises(ValueError, match=r"varies by 3\.\d within a group"):
            make()
    # A constant of each group loses nothing, though float32 merges two of them.
    constants = np.where(groups == 1, starts[0] + 0.1, starts + 0.3)
    assert len(RegressionTasks(constants, seconds, groups).names) == 100


def test_whole_numbers_that_a_backbone_passes_on_must_fit_float32():
    seconds, groups = np.arange(40) // 2, np.arange(40) % 2
    near, far = (RegressionTasks(start + seconds, seconds, groups) for start in (0, 1_700_000_000))
    assert evaluate(DKT(nn.Identity()), near, episodes=2).metric == "mse"
    with pytest.raises(ValueError, match=r"torch\.int64 features as large as 1,700,000,0"):
        train(DKT(nn.Identity()), far, steps=1)
