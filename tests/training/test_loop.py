from itertools import count
from types import SimpleNamespace

import pytest
import torch

from fastvrf.data.datasets import DATASETS
from fastvrf.evaluation.scoring import evaluation_shape, score_tasks
from fastvrf.training import loop
from fastvrf.training.step import Step
from tests.training.configs import build_model, recipe

CPU = torch.device("cpu")


def run(fault=None, **options):
    """Train on sines. Gives every saved checkpoint, and the weights before each step."""
    config = recipe("sine", batch_size=2, bases=16, **options)
    torch.manual_seed(config.training.seed)
    model, saved, history = build_model(config), [], []

    def remember(*report):
        history.append({name: weight.clone() for name, weight in model.state_dict().items()})
        if fault:
            fault(model, len(history) - 1)

    remember()
    tasks = DATASETS["sine"].load(None, "train", CPU)
    last = loop.train(model, tasks, config.training, save=saved.append, report=remember)
    assert saved[-1] is last
    torch.testing.assert_close(model.state_dict(), saved[-1].kept.weights, atol=0, rtol=0)
    return saved, history


def test_a_seed_decides_the_weights():
    first, again, other = (run(steps=4, seed=seed)[0][-1] for seed in (0, 0, 1))
    assert first.progress[:2] == ("finished", 4)
    torch.testing.assert_close(first.weights, again.weights, atol=0, rtol=0)
    assert not torch.equal(first.weights["head.log_ridge"], other.weights["head.log_ridge"])


def test_the_schedule_and_the_saves_follow_the_clock(monkeypatch):
    rates, ticks = [], count()
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: next(ticks) / 2))
    monkeypatch.setattr(Step, "__call__", lambda self, episode, rate: rates.append(rate))
    saved, _ = run(minutes=2.0, learning_rate=1.0)
    assert saved[-1].progress.seconds == pytest.approx(120, abs=2)
    assert [c.progress.status for c in saved] == 4 * ["training"] + ["finished"]
    assert rates[0] < 0.3
    assert max(rates) > 0.98
    assert 0 < rates[-1] < 0.02


def interrupt(model, step):
    if step == 7:
        model.head.log_ridge.data.add_(5)  # as if in the middle of the optimizer's update
        raise KeyboardInterrupt


def poison(model, step):
    if step == 7:
        model.head.log_ridge.data.fill_(torch.nan)


def overflow(model, step):
    if step == 10:  # finite weights that are due to be kept, but whose loss is not finite
        model.head.log_bandwidth.data.fill_(100.0)


def poison_at_the_end(model, step):
    if step == 14:
        model.head.log_ridge.data.fill_(torch.nan)


@pytest.mark.parametrize(
    ("fault", "status", "kept"),
    [
        (interrupt, "interrupted", 5),
        (poison, "diverged", 5),
        (overflow, "diverged", 5),
        (poison_at_the_end, "diverged", 10),
    ],
)
def test_a_stopped_run_keeps_its_last_good_weights(monkeypatch, fault, status, kept):
    monkeypatch.setattr(loop, "STEPS_PER_READ", 5)
    saved, history = run(fault, steps=14)
    assert saved[-1].progress[:2] == (status, kept)
    torch.testing.assert_close(saved[-1].weights, history[kept], atol=0, rtol=0)


def test_the_device_is_read_only_now_and_then(monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_PER_SAVE", 1e9)
    reads, is_finite = [], Step.is_finite
    monkeypatch.setattr(Step, "is_finite", lambda step: reads.append(step.calls) or is_finite(step))
    records = run(steps=53)[0][-1].records
    assert [record["step"] for record in records] == [1, 50, 53]
    assert reads == [1, 1, 1, 49, 1, 3]  # at each record, and after the first step from it


def validation_score(dataset, data, steps):
    config = recipe(dataset, steps=steps)
    torch.manual_seed(0)
    model = build_model(config)
    loop.train(model, DATASETS[dataset].load(data, "train", CPU), config.training)
    tasks = DATASETS[dataset].load(data, "val", CPU)
    return score_tasks(
        model, tasks, evaluation_shape(tasks, config.training.way, config.training.shot), 300
    ).mean


def test_the_default_recipe_learns_sines():
    assert validation_score("sine", None, 250) < 0.8  # untrained, it is about 1.5


@pytest.mark.full
def test_the_default_recipe_learns_omniglot(real_data):
    assert validation_score("omniglot", real_data, 300) > 85
