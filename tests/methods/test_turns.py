import pytest
import torch

from fastvrf.data.classes import ClassTasks
from fastvrf.data.datasets import DATASETS
from fastvrf.data.episodes import TaskShape
from fastvrf.methods.losses import prediction_loss
from fastvrf.methods.turns import most_turns, take_turns
from tests.training.configs import build_model, recipe


@pytest.mark.parametrize(("shot", "queries"), [(1, 3), (2, 4), (2, 3), (5, 1)])
def test_every_point_takes_a_turn_in_the_support_and_keeps_its_class(shot, queries):
    numbers = torch.arange(40.0)[:, None]  # an example's class is its tens
    tasks = ClassTasks._in_order("train", list("abcd"), torch.full([4], 10), numbers)
    episode, turns = (
        tasks.sample(TaskShape(3, shot, queries), 0, range(2)),
        most_turns(shot, queries),
    )
    x, y, query, labels = take_turns(episode, turns)
    assert (y.sum(1) == shot).all()
    for task in range(2):
        own = slice(task * turns, (task + 1) * turns)
        points = sorted(
            torch.cat([episode.support_x[task], episode.query_x[task]]).flatten().tolist()
        )
        assert x[own].unique().tolist() == points
        assert torch.cat([x, query], 1)[own, :, 0].sort().values.tolist() == turns * [points]
        classes = episode.support_x[task, :3, 0] // 10
        assert torch.equal(classes[y[own].argmax(-1)], x[own, :, 0] // 10)
        assert torch.equal(classes[labels[own]], query[own, :, 0] // 10)


def test_turns_add_to_the_training_loss_and_leave_the_predictions_alone():
    config = recipe("sine", method="r2d2", turns=4)
    model = build_model(config)
    episode = (
        DATASETS["sine"]
        .load(None, "train", torch.device("cpu"))
        .sample(config.training.shape, 0, range(2))
    )
    predictions, losses = model(episode)
    *turned, targets = take_turns(episode, 4)
    torch.testing.assert_close(predictions, model.predict(*episode[:3]), atol=1e-3, rtol=0)
    assert losses["prediction"].item() == pytest.approx(
        prediction_loss(model.predict(*turned), targets).item(), rel=1e-3
    )


def test_targets_of_the_wrong_shape_are_named():
    for targets in [torch.zeros(3, 5), torch.zeros(3, 5, 1), torch.zeros(5, 3).long()]:
        with pytest.raises(ValueError, match=r"^query_y .* \[3, 5\], or .* \[3, 5, 3\]"):
            prediction_loss(torch.zeros(3, 5, 3), targets)
