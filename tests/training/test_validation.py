import json
from types import SimpleNamespace

import pytest
import torch

from fastvrf.data.datasets import DATASETS
from fastvrf.errors import InputError
from fastvrf.runs.metrics import as_lines, best_validation, read_metrics
from fastvrf.training import loop
from fastvrf.training.validation import Validation
from tests.training.configs import build_model, recipe

CPU = torch.device("cpu")


def run(dataset="sine", data=None, **options):
    """The model and the last checkpoint."""
    config, saved = recipe(dataset, batch_size=2, bases=16, **options), []
    torch.manual_seed(0)
    model, load = build_model(config), DATASETS[dataset].load
    validation = Validation.plan(model, load(data, "val", CPU), config.training)._replace(
        episodes=8
    )
    loop.train(
        model, load(data, "train", CPU), config.training, validation=validation, save=saved.append
    )
    return model, saved[-1]


def scripted(monkeypatch, metric, scores):
    """Validations give these scores. Returns the weights that each was of."""
    seen = []

    def score(self, model):
        seen.append({name: weight.clone() for name, weight in model.state_dict().items()})
        return scores[len(seen) - 1] and {metric: scores[len(seen) - 1], "ci95": 0.1}

    monkeypatch.setattr(Validation, "score", score)
    return seen


@pytest.mark.parametrize(
    ("steps", "validations", "expected"), [(10, 4, [3, 5, 8, 10]), (2, 5, [1, 2]), (3, 0, [])]
)
def test_validations_are_evenly_spaced_and_end_the_run(steps, validations, expected):
    records = run(steps=steps, validations=validations)[1].records
    assert [record["step"] for record in records if "validation" in record] == expected
    assert {tuple(record) for record in records} <= {
        ("step", "seconds", "losses", "learning_rate"),
        ("step", "seconds", "validation"),
    }


@pytest.mark.parametrize(
    ("metric", "scores", "status", "best"),
    [
        ("mse", [3, 1, 2], "finished", 1),
        ("accuracy", [3, 1, 2], "finished", 0),
        ("accuracy", [100, 100, 99], "finished", 1),
        ("mse", [None, 2, 1], "finished", 2),
        ("mse", [1, 2, None], "diverged", 0),
    ],
)
def test_the_best_validated_weights_are_kept(monkeypatch, metric, scores, status, best):
    seen = scripted(monkeypatch, metric, scores)
    model, last = run(steps=6, validations=3)
    assert last.kept.progress[:2] == (status, 2 * best + 2)
    for weights in (last.kept.weights, model.state_dict()):
        torch.testing.assert_close(weights, seen[best], atol=0, rtol=0)


def test_validating_does_not_disturb_training(data):
    """With batch norm, dropout, fresh draws and the cell."""
    options = {"backbone": "conv4", "way": 2, "dropout": 0.1, "steps": 3}
    often, never = (run("omniglot", data, validations=count, **options)[1] for count in (3, 0))
    assert best_validation(often.records)
    torch.testing.assert_close(often.weights, never.weights, atol=0, rtol=0)


def test_validating_takes_none_of_the_minutes(monkeypatch):
    now = [0]

    def wait(seconds):
        now[0] += seconds

    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(loop, "_seed_step", lambda *_: wait(10))
    monkeypatch.setattr(Validation, "score", lambda *_: wait(500) or {"mse": 1.0, "ci95": 0.1})
    last = run(minutes=1.0, validations=3)[1]
    assert last.progress == ("finished", 6, 60)
    assert [record["seconds"] for record in last.records if "validation" in record] == [20, 40, 60]


def test_the_plan_fits_the_split_and_the_methods_cost(data):
    tasks = DATASETS["omniglot"].load(data, "val", CPU)
    configs = [recipe("omniglot", way=12, shot=2, method=name) for name in ("metavrf", "maml")]
    cheap, dear = (
        Validation.plan(build_model(config), tasks, config.training) for config in configs
    )
    assert cheap.shape == dear.shape == (8, 2, 15)
    assert 20 <= dear.episodes < cheap.episodes == 500


def test_metrics_are_read_up_to_a_line_that_was_cut_short(tmp_path):
    records = [{"step": 1, "seconds": 0.5}, {"step": 2, "seconds": 1.0}]
    path = tmp_path / "metrics.jsonl"
    for ending in (b"", b'{"step": 3, "sec'):
        path.write_bytes(as_lines(records) + ending)
        assert read_metrics(tmp_path) == records
    path.write_text("\r\n".join(map(json.dumps, records)), newline="")
    assert read_metrics(tmp_path) == records
    broken = b"{\n".join(as_lines([record]) for record in records)
    for content, message in [(broken, "line 2 of .* is not JSON"), (b"", "is empty")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_metrics(tmp_path)
    with pytest.raises(InputError, match="has no metrics: expected"):
        read_metrics(tmp_path / "other")
