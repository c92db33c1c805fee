"""What test_processes.py runs both alone and under torchrun: all in one start, which is slow."""

import json
import signal
import weakref
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fastvrf import _distributed as distributed
from fastvrf.cli import app
from fastvrf.data.datasets import DATASETS
from fastvrf.errors import InputError
from fastvrf.evaluation import scoring
from fastvrf.training.sharded import own_tasks
from fastvrf.training.step import Step
from tests.training.configs import build_model, recipe

STEPS = {
    "uneven shards, and turns": {"batch_size": 3, "turns": 2},
    "a process with no task": {"batch_size": 1, "turns": 3},
    "both directions": {"batch_size": 4, "context": "bilstm"},
    "no recurrence": {"batch_size": 3, "method": "maml"},
}
SINE = "train sine --tasks 3 --bases 16 --validations 1 --device cpu --json"


def gradients(options):
    """After two steps at no rate, which move the cell's state. Adam would hide a wrong scale."""
    config = recipe("sine", bases=16, **options)
    torch.manual_seed(0)
    model = build_model(config)
    model.spare = torch.nn.Parameter(torch.ones(2))
    step, tasks = (
        Step(model, config.training),
        DATASETS["sine"].load(None, "train", torch.device("cpu")),
    )
    for first in (0, config.training.batch_size):
        step(
            tasks.sample(
                config.training.shape,
                0,
                own_tasks(range(first, first + config.training.batch_size)),
            ),
            0.0,
        )
    assert model.spare.grad is None
    found = {name: w.grad for name, w in model.named_parameters() if name != "spare"}
    losses = {name: torch.tensor(loss) for name, loss in step.mean_losses().items()}
    return found | dict(model.named_buffers()) | losses


def run(command):
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        try:
            status = app(command.split(), standalone_mode=False) or 0
        except InputError as error:
            status = str(error)
    return {"status": status, "out": json.loads(out.getvalue() or "null"), "err": err.getvalue()}


def with_a_fault_in_the_last_process(command, owner, name, fault):
    original, calls = getattr(owner, name), []

    def faulty(*arguments):
        calls.append(name)
        if distributed.rank() == distributed.size() - 1:
            fault(len(calls))
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, faulty)
        return run(command)


def terminate(call):
    if call == 5:
        signal.raise_signal(signal.SIGTERM)


def fail(call):
    raise InputError("a task cannot be solved")


def fail_again(call):
    if call > 1:
        fail(call)


def commands():
    rounds = "eval ../old --interval 1e-6 --episodes 251 --device cpu --json"
    noisy = f"{SINE} --steps 7 --dropout 0.1"
    return {
        "train": run(f"{SINE} --steps 6 --learning-rate 1e-3 --out train"),
        "eval": run("eval ../old --episodes 7 --device cpu --json"),
        "rounds": run(rounds),
        "minutes": run(f"{SINE} --minutes 0.003 --validations 3 --out minutes"),
        "one task": run("train ../own.npz --way 2 --steps 2 --device cpu --out one --json"),
        "whole": run(f"{noisy} --out whole"),
        "stop": with_a_fault_in_the_last_process(f"{noisy} --out run", Step, "__call__", terminate),
        "resume": run("train sine --device cpu --out run --resume --json"),
        "failure": with_a_fault_in_the_last_process(
            "eval ../old --device cpu", scoring, "task_scores", fail
        ),
        "later": with_a_fault_in_the_last_process(rounds, scoring, "task_scores", fail_again),
    }


def record():
    name = f"process-{distributed.rank()}"
    for case, options in STEPS.items():
        safetensors.torch.save_file(gradients(options), f"{name} {case}")
    Path(name).write_text(json.dumps(commands()))


if __name__ == "__main__":
    with distributed.joined():
        group = weakref.ref(torch.distributed.group.WORLD)
        record()
    assert group() is None, "gloo's threads outlive the command, and may abort the exit"
