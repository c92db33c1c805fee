import errno
import json
import math
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fastvrf.data.generators import indexed_uniforms
from fastvrf.errors import InputError
from fastvrf.runs.digests import model_digest
from fastvrf.runs.folder import KeptWeights, Progress, load_run, read_record, save_weights
from fastvrf.training import load_model
from tests.training.configs import build_model, recipe, store

# Never regenerate these: released runs look like them. No release wrote formats 3 and 4.
FORMAT_1, FORMAT_2, FORMAT_5, FORMAT_6 = (
    Path(__file__).parent / f"format-{number}" for number in (1, 2, 5, 6)
)


@pytest.mark.parametrize(
    "run",
    [FORMAT_1 / "sine", FORMAT_2 / "sine", FORMAT_5 / "sine", FORMAT_6 / "groups"],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_a_stored_run_predicts_as_it_did(run):
    expected = json.loads(run.with_suffix(".json").read_text())
    x, y, query, *answers = (torch.tensor(values)[None, :, None] for values in expected.values())
    model = load_model(run)
    ours = [model.predict(x, y, query)]
    if "variances" in expected:
        ours.append(model.predict_with_variance(x, y, query)[1])
    torch.testing.assert_close(ours, answers, atol=2e-3, rtol=0)


def test_a_stored_run_knows_its_model_under_any_torch():
    """If this fails, stored runs that were trained from Python would refuse to resume."""
    run = FORMAT_6 / "groups"
    assert model_digest(load_model(run)) == read_record(run / "run.json").digests["model"]


def noise(shape, stream):
    return (2 * indexed_uniforms(0, stream, range(1), math.prod(shape)) - 1).float().reshape(shape)


def omniglot_logits(folder, record, shapes):
    """A real run's weights take megabytes, so these come from the episodes' fixed generator."""
    weights = {}
    for stream, (name, shape) in enumerate(shapes.items()):
        size = 2.5 / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else 0.2
        weights[name] = size * noise(shape, stream) + name.endswith("running_var")
        weights[name] += name.startswith("backbone") and name.endswith("2.weight")
    weights["head.draws"] *= 20
    (folder / "run.json").write_text(json.dumps(record))
    save_weights(folder, KeptWeights(weights, Progress("finished", 0, 0.0)))
    images = noise([1, 5, 1, 28, 28], 99)
    return load_model(folder).predict(images[:, :3], torch.eye(3), images[:, 3:])


def test_an_omniglot_run_of_format_1_predicts_as_it_did(tmp_path):
    record, shapes, logits = json.loads((FORMAT_1 / "omniglot.json").read_text()).values()
    ours = omniglot_logits(tmp_path, record, shapes)
    torch.testing.assert_close(ours, torch.tensor(logits), atol=1e-4, rtol=0)


def test_a_stored_run_with_prototypes_predicts_as_it_did():
    expected = torch.tensor(json.loads((FORMAT_5 / "prototypes.json").read_text()))
    points, labels = noise([1, 8, 4], 0), torch.eye(2)[[0, 1, 0, 1, 0]]
    logits = load_model(FORMAT_5 / "prototypes").predict(points[:, :5], labels, points[:, 5:])
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)


def test_a_loaded_model_warns_of_images_of_another_size(tmp_path):
    record, shapes, _ = json.loads((FORMAT_1 / "omniglot.json").read_text()).values()
    with warnings.catch_warnings(action="error"):
        omniglot_logits(tmp_path, record, shapes)
    images = torch.rand(1, 3, 1, 30, 30)
    with pytest.warns(UserWarning, match=r"shape \[1, 30, 30\].*trained on \[1, 28, 28\]"):
        load_model(tmp_path).predict(images, torch.eye(3), images)


def test_a_saved_model_predicts_the_same_in_a_new_process(tmp_path):
    config, x = recipe("omniglot", bases=32), torch.rand(2, 3, 1, 28, 28)
    model = build_model(config)
    model.predict(x, torch.eye(3), x)  # moves batch norm's statistics and the cell's state
    store(tmp_path, config, model)
    safetensors.torch.save_file({"x": x}, tmp_path / "x")
    script = (
        "import torch, safetensors.torch as s; from fastvrf.training import load_model;"
        "x = s.load_file('x')['x']; print(load_model('.').predict(x, torch.eye(3), 1 - x).tolist())"
    )
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    torch.testing.assert_close(model.eval().predict(x, torch.eye(3), 1 - x), torch.tensor(theirs))


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FORMAT_1 / "sine", tmp_path / "run")


def test_loading_leaves_the_random_state_alone(run):
    before = torch.get_rng_state()
    load_model(str(run))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_write_that_fails_leaves_the_last_checkpoint(run, monkeypatch):
    def full_disk(descriptor):
        assert load_run(run).progress == progress  # what a kill at this moment would leave
        raise OSError(errno.ENOSPC, "No space left on device")

    _, model, progress = load_run(run)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_weights(run, KeptWeights(model.state_dict(), Progress("training", 9, 1.0)))
    assert load_run(run).progress == progress
    assert sorted(path.name for path in run.iterdir()) == ["run.json", "weights.safetensors"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 7', "has format 7, .* upgrade fastvrf"),
        ('"shot": 5', '"shot": true', "shot is True; it must be of type int"),
        ('"format"', '"version"', "it lacks 'format'"),
        ('"config": {', '"config": [', "is not a run's record"),
        ('"way": 1', '"way": "1"', "way is '1'; it must be of type int"),
        ('"way": 1,', "", "is not a run's record: .*'way'"),
        ('"metavrf"', '"other"', "method is 'other'"),
        ('"bases": 32', '"bases": 33', "is not of the model that run.json describes"),
    ],
)
def test_a_broken_record_is_named(run, old, new, message):
    (run / "run.json").write_text((run / "run.json").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_run(run)


def test_broken_weights_are_named_and_a_pickle_is_never_opened(run):
    weights = run / "weights.safetensors"
    state = load_model(run).state_dict()
    for damage in [lambda: os.truncate(weights, 5000), lambda: torch.save(state, weights)]:
        damage()
        with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
            load_run(run)
    weights.unlink()
    with pytest.raises(InputError, match=r"not a run .* expected .*weights\.safetensors"):
        load_run(run)
