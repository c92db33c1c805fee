"""Run folders of the command and of ``train``: finished, and stopped with steps to go."""

import json
import shutil
import signal
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

from fastvrf.cli import main
from fastvrf.data import ClassTasks, RegressionTasks
from fastvrf.methods import DKT, R2D2, MetaVRF, Method, ProtoNet
from fastvrf.training import load_model, train
from tests.releases.second import numbers

SMALL = "--backbone linear --skip --latent 3"
FINISHED = {
    "sine-hadamard": f"sine {SMALL} --bases 16 --hadamard --no-validate",
    "sine-maml": f"sine {SMALL} --method maml --inner-steps 2 --no-validate",
    "classes-dkt": "classes.npz --method dkt --covariance matern-1.5 --no-validate",
    "classes-unnormalized": "classes.npz --bases 8 --no-normalize --no-validate",
}
STOPPED = {
    "sine": f"sine {SMALL} --bases 8 --no-validate",
    "classes": "classes.npz --validations 3",
    "classes-transfer": "classes.npz --method feature-transfer --inner-steps 3 --no-validate",
    "groups-dkt": f"groups.csv {SMALL} --method dkt --no-validate",
}
GROUPS = torch.arange(400) % 10
PYTHON = {  # a model, and its tasks
    "python-images": lambda: (
        MetaVRF(nn.Sequential(nn.Flatten(), nn.Linear(4, 4))),
        ClassTasks(numbers(400, 1, 2, 2).abs(), GROUPS),
    ),
    "python-groups": lambda: (
        DKT(nn.Linear(4, 3)),
        RegressionTasks(numbers(400, 4), 5 + 30 * numbers(400), GROUPS),
    ),
    "python-dataset": lambda: (
        ProtoNet(nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.2))),
        ClassTasks(TensorDataset(numbers(400, 4), GROUPS), GROUPS),
    ),
    "python-frozen": lambda: (
        R2D2(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).requires_grad_(False)),
        ClassTasks(numbers(400, 4), GROUPS),
    ),
}
STEPS, STOP = 6, 3


def command(name, *more):
    options = (FINISHED | STOPPED)[name].split()
    return main(["train", *options, "--steps", str(STEPS), "--device", "cpu", "--out", name, *more])


def python_parts(name):
    torch.manual_seed(0)
    return PYTHON[name]()


def go_on(name):
    """Finish the run in the working folder, as the call that began it would."""
    if name in PYTHON:
        return train(*python_parts(name), steps=STEPS, out=name, progress=False)
    assert command(name, "--resume") == 0
    return load_model(name)


def loaded(name):
    return load_model(name, python_parts(name)[0] if name in PYTHON else None)


@torch.no_grad()
def answer(model):
    x = numbers(2, 13, *model.input_shape)
    y = torch.eye(3).repeat(2, 2, 1) if model.data_spec.has_classes else numbers(2, 6, 1)
    return model.predict(x[:, :6], y, x[:, 6:])


def last_losses(name):
    """Their mean since the first step, which tells whether the same episodes were drawn."""
    records = map(json.loads, Path(name, "metrics.jsonl").read_text().splitlines())
    return [record["losses"] for record in records if "losses" in record][-1]


@contextmanager
def _interrupted():
    """Ctrl-C, during step ``STOP``."""
    steps = count(1)

    def press(module, inputs):
        if isinstance(module, Method) and module.training and next(steps) == STOP:
            signal.raise_signal(signal.SIGINT)

    with nn.modules.module.register_module_forward_pre_hook(press):
        yield


def _write_data():
    np.savez_compressed("classes.npz", features=numbers(800, 4), labels=np.arange(800) % 40)
    rows = [
        f"g{n % 12},{a:.2f},{b:.2f},{9 * a + b:.2f}" for n, (a, b) in enumerate(numbers(360, 2))
    ]
    Path("groups.csv").write_text("\n".join(["group,a,b,label", *rows, ""]))


def _stop(name):
    if name in PYTHON:
        try:
            with _interrupted():
                go_on(name)
        except KeyboardInterrupt:
            return
    with _interrupted():
        assert command(name) == 130


def store():
    _write_data()
    answers = {}
    for name in FINISHED:
        assert command(name) == 0
        answers[name] = answer(loaded(name))
    for name in (*STOPPED, *PYTHON):
        _stop(name)
        answers[name] = answer(loaded(name))
        stopped = shutil.copytree(name, "stopped")
        answers[f"{name}, resumed"] = answer(go_on(name)), last_losses(name)
        shutil.rmtree(name)
        Path(stopped).rename(name)
    for record in Path().glob("*/run.json"):  # the one change to what the release wrote
        record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
        record.with_name(".lock").unlink(missing_ok=True)
    torch.save(answers, "answers.pt")
