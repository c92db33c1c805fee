"""No class or group that a run was trained on is scored as if it were new."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from fastvrf.data import ClassTasks, RegressionTasks, load_dataset
from fastvrf.data.trained_classes import class_marks, require_untrained
from fastvrf.methods import ProtoNet
from fastvrf.training import evaluate, load_model, train
from tests.training.configs import as_released

FORMAT_6 = Path(__file__).parents[1] / "training/format-6"
QUICK = "--method protonet --backbone linear --steps 1 --way 2 --no-validate --out run"
LABELS = np.arange(400) % 20


def features(seed):
    return np.random.default_rng(seed).normal(size=(400, 3))


def assert_refused(result, split="test"):
    assert result.status == 1
    assert result.err.startswith("error: the model was trained on")
    assert f"in the {split} split" in result.err


def forget_marks():
    """Make the run as one of a release that stored none."""
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(as_released(record, 5)))


@pytest.mark.parametrize("marked", [True, False])
def test_a_benchmark_that_shares_classes_with_the_training_is_refused(fastvrf, data, marked):
    options = f"--data {data} --steps 1 --way 2 --no-validate --out run"
    assert fastvrf(f"train omniglot-emnist --method dkt {options}").status == 0
    if not marked:
        forget_marks()
    for split in ("test", "val"):
        assert_refused(fastvrf(f"eval run --dataset omniglot --split {split}"), split)
    assert fastvrf("eval run --dataset omniglot --split train --episodes 2").status == 0
    with pytest.raises(ValueError, match=r"^the model was trained on"):
        evaluate(load_model("run"), load_dataset("omniglot", "test", data=data))


def test_a_run_without_marks_is_refused_once_its_train_split_has_other_classes(fastvrf):
    np.savez("a.npz", features=features(0), labels=LABELS)
    assert fastvrf(f"train a.npz {QUICK}").status == 0
    forget_marks()
    assert fastvrf("eval run --episodes 2").status == 0
    kept = np.isin(LABELS.astype(str), load_dataset("a.npz").names)
    np.savez("a.npz", features=features(0)[kept], labels=LABELS[kept])
    assert "has 4 classes, but the run was trained on 10" in fastvrf("eval run").err
    assert fastvrf("eval run --split train --episodes 2").status == 0


def test_omniglots_latin_letters_are_emnists():
    def tasks(split, *names):
        return ClassTasks._in_order(split, list(names), torch.ones(2).long(), torch.ones(2, 1))

    marks = class_marks(tasks("train", "Latin/character02/rot090", "Greek/a/rot000"), "omniglot")
    require_untrained(marks, tasks("test", "11", "39"), "omniglot-emnist")
    with pytest.raises(ValueError, match=r"1 of the 2 classes .* such as '37'"):
        require_untrained(marks, tasks("test", "11", "37"), "omniglot-emnist")


@pytest.mark.parametrize("labels", [LABELS, np.char.add("c", LABELS.astype(str))], ids=["0", "c0"])
def test_classes_that_a_change_of_the_file_moves_to_the_test_split_are_refused(fastvrf, labels):
    np.savez("a.npz", features=features(0), labels=labels)
    assert fastvrf(f"train a.npz {QUICK}").status == 0
    assert fastvrf("eval run --episodes 2").status == 0
    kept = np.isin(labels.astype(str), load_dataset("a.npz").names)
    np.savez("a.npz", features=features(1)[kept], labels=labels[kept])
    assert_refused(fastvrf("eval run"))
    assert_refused(fastvrf("compare run run --split val"), "val")
    with pytest.raises(ValueError, match=r"^the model was trained on 3 of the 3 classes"):
        evaluate(load_model("run"), load_dataset("a.npz", "test"))


def test_a_number_in_another_file_is_another_class_unless_its_examples_are_the_same(fastvrf):
    own_split = {"train_labels": LABELS, "test_labels": LABELS // 2}
    np.savez("a.npz", train_features=features(0), test_features=features(1), **own_split)
    np.savez("new.npz", features=features(2), labels=LABELS)
    np.savez("copy.npz", features=features(0)[::-1], labels=100 + LABELS[::-1])
    assert fastvrf(f"train a.npz {QUICK}").status == 0
    assert fastvrf("eval run --episodes 2").status == 0
    assert fastvrf("eval run --dataset new.npz --episodes 2").status == 0
    assert_refused(fastvrf("eval run --dataset copy.npz"))


def test_a_numbered_class_is_known_in_another_file_that_has_more_of_its_examples(fastvrf):
    np.savez("a.npz", features=features(0), labels=LABELS)
    assert fastvrf(f"train a.npz {QUICK}").status == 0
    more, labels = np.vstack([features(1), features(0)]), np.tile(LABELS, 2)
    np.savez("same.npz", features=more, labels=labels)
    assert fastvrf("eval run --dataset same.npz --episodes 2").status == 0
    kept = np.isin(labels.astype(str), load_dataset("a.npz").names)
    np.savez("moved.npz", features=more[kept], labels=labels[kept])
    assert_refused(fastvrf("eval run --dataset moved.npz"))


def test_numbered_groups_with_other_outcomes_on_one_grid_are_new():
    def tasks(seed, split):
        outcomes = np.random.default_rng(seed).integers(2, size=20 * 400)
        made = RegressionTasks(np.arange(20 * 400) // 400, outcomes, np.arange(20 * 400) % 400)
        made.split = split
        return made

    marks = class_marks(tasks(0, "train"), "a.npz")
    require_untrained(marks, tasks(1, "test"), "b.npz")
    with pytest.raises(ValueError, match="400 of the 400 groups"):
        require_untrained(marks, tasks(0, "test"), "b.npz")


def test_a_model_remembers_each_of_its_trainings(tmp_path):
    np.savez(file := tmp_path / "a.npz", features=features(0), labels=LABELS)
    model = ProtoNet(torch.nn.Linear(3, 3))
    with pytest.warns(UserWarning, match="spoils its scores"):
        train(model, load_dataset(file, "val"), steps=1)
    train(model, load_dataset(file), steps=1)
    assert evaluate(model, load_dataset(file, "test"), episodes=2).metric == "accuracy"
    with pytest.raises(ValueError, match="5 of the 5 classes in the val split"):
        evaluate(model, load_dataset(file, "val"))


def test_a_stored_run_knows_its_file_and_its_groups(fastvrf, tmp_path):
    shutil.copytree(FORMAT_6, tmp_path, dirs_exist_ok=True)
    assert fastvrf("train groups.npz --out groups --resume --json").json()["steps"] == 4
    assert fastvrf("eval groups --episodes 2").status == 0
    arrays = dict(np.load("groups.npz"))
    kept = np.isin(arrays["groups"].astype(str), load_dataset("groups.npz").names)
    np.savez("other.npz", **{name: array[kept] for name, array in arrays.items()})
    assert_refused(fastvrf("eval groups --dataset other.npz"))
