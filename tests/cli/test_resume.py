import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from fastvrf.runs.checkpoint import read_checkpoint
from fastvrf.runs.folder import load_run, read_progress
from fastvrf.runs.metrics import read_metrics
from fastvrf.runs.writer import reserved
from fastvrf.training import loop
from fastvrf.training.step import Step
from tests.training.test_runs import FORMAT_1, FORMAT_2

SINE = "train sine --tasks 2 --bases 16 --validations 2"
posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")


class Killed(BaseException):
    """Nothing catches it, so nothing more is saved."""


@pytest.fixture(autouse=True)
def few_episodes(monkeypatch):
    monkeypatch.setattr("fastvrf.training.validation.MOST_EPISODES", 20)


def at_call(patch, owner, name, number, action):
    original, calls = getattr(owner, name), count(1)

    def counted(*arguments):
        if next(calls) == number:
            action()
        return original(*arguments)

    patch.setattr(owner, name, counted)


def die():
    raise Killed


def fill():
    raise OSError(errno.ENOSPC, "No space left on device")


def killed(fastvrf, command, number, owner=Step, name="__call__"):
    with pytest.MonkeyPatch.context() as patch:
        at_call(patch, owner, name, number, die)
        with pytest.raises(Killed):
            fastvrf(command)


def outcome(run):
    """The kept weights and their step, and the metrics without their times."""
    weights = safetensors.torch.load_file(Path(run, "weights.safetensors"))
    metrics = [record | {"seconds": 0} for record in read_metrics(Path(run))]
    return weights, read_progress(Path(run))[:2], metrics


def assert_same_run(ours, theirs):
    (weights, *rest), (expected, *their_rest) = outcome(ours), outcome(theirs)
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)
    assert rest == their_rest


def files(run):
    return {path.name: path.read_bytes() for path in Path(run).glob("[!.]*")}


@pytest.mark.parametrize(
    "command",
    [
        f"{SINE} --dropout 0.1",
        f"{SINE} --context bilstm --optimizer muon",
        # Batch norm, augmentation, and filters whose strides the optimizers' moments must share.
        "train omniglot --data data --backbone conv4 --way 2 --validations 1 --optimizer adamw",
    ],
)
def test_a_killed_run_resumes_to_the_same_bits(fastvrf, monkeypatch, request, command):
    if "--data" in command:
        request.getfixturevalue("data")
    assert fastvrf(f"{command} --steps 8 --out whole").status == 0
    monkeypatch.setattr(loop, "SECONDS_PER_SAVE", 0)
    killed(fastvrf, f"{command} --steps 8 --out run", 5)  # between two means of the losses
    killed(fastvrf, f"{command} --steps 8 --out run --resume", 4)
    assert "Resuming from step 5." in fastvrf(f"train {command.split()[1]} --out run --resume").err
    assert_same_run("run", "whole")
    assert files("run").keys() == {"run.json", "weights.safetensors", "metrics.jsonl"}


def test_a_kill_at_any_write_leaves_a_run_that_resumes(fastvrf):
    command = f"{SINE} --steps 4 --resume"
    assert fastvrf(f"{command} --out whole").status == 0
    for write in range(1, 10):  # the record, then three files at steps 0 and 2, and two at the end
        killed(fastvrf, f"{command} --out {write}", write, os, "fsync")
        Path(f"{write}/.weights.safetensors.0.partial").touch()
        if write > 3:
            assert load_run(Path(str(write))).progress.status == "training"
        assert ("Resuming" in fastvrf(f"{command} --out {write}").err) == (write > 4)
        assert_same_run(str(write), "whole")
        assert not list(Path(str(write)).glob(".*.partial"))


def test_a_full_disk_is_told_and_loses_only_the_last_steps(fastvrf):
    fastvrf(f"{SINE} --steps 4 --out whole")
    with pytest.MonkeyPatch.context() as patch:
        at_call(patch, os, "fsync", 9, fill)
        assert "error: [Errno 28] No space" in fastvrf(f"{SINE} --steps 4 --out run").err
    assert load_run(Path("run")).progress[:2] == ("training", 2)
    assert "Resuming from step 2." in fastvrf("train sine --out run --resume").err
    assert_same_run("run", "whole")


@pytest.mark.parametrize("write", range(1, 5))
def test_overwrite_on_a_full_disk_keeps_the_old_run(fastvrf, write):
    shutil.copytree(FORMAT_2 / "sine", "run")
    with pytest.MonkeyPatch.context() as patch:
        at_call(patch, os, "fsync", write, fill)
        assert "No space" in fastvrf(f"{SINE} --steps 2 --out run --overwrite").err
    assert files("run") == files(FORMAT_2 / "sine")
    assert not list(Path("run").glob("*partial"))


@pytest.mark.parametrize("name", ["weights.safetensors", "checkpoint.safetensors"])
def test_half_zeroed_weights_are_neither_scored_nor_resumed_from(fastvrf, name):
    killed(fastvrf, f"{SINE} --steps 4 --out run", 4)
    content = Path("run", name).read_bytes()
    Path("run", name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    commands = ["train sine --out run --resume"] + ["eval run"] * name.startswith("weights")
    for status, _, err in map(fastvrf, commands):
        assert (status, err.count("\n")) == (1, 1)
        assert f"{name} is damaged" in err


@pytest.mark.parametrize(
    "line", ["7", '{"step": 1}', '{"step": 1, "seconds": 1, "validation": {"mse": "low"}}']
)
def test_edited_metrics_get_one_line(fastvrf, line):
    shutil.copytree(FORMAT_1 / "sine", "run")
    Path("run/metrics.jsonl").write_text(f"{line}\n")
    for command in ("train sine --out run --resume", "plot curves run --out c.png"):
        assert "line 1 of run/metrics.jsonl is not as" in fastvrf(command).err


@posix
def test_a_closed_standard_error_saves_the_step_in_hand(fastvrf, monkeypatch):
    reader, writer = os.pipe()
    with open(writer, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        at_call(patch, Step, "__call__", 5, lambda: os.close(reader))
        assert fastvrf(f"{SINE} --steps 8 --out run").status == 143
    assert "Resuming from step 6." in fastvrf("train sine --out run --resume").err


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_saves_the_step_that_it_fell_in(fastvrf, request, name):
    sent = signal.Signals[name]
    before = signal.signal(sent, signal.default_int_handler)  # background jobs ignore SIGINT
    request.addfinalizer(lambda: signal.signal(sent, before))
    fastvrf(f"{SINE} --steps 8 --out whole")
    with pytest.MonkeyPatch.context() as patch:
        at_call(patch, Step, "__call__", 6, lambda: signal.raise_signal(sent))
        status, out, err = fastvrf(f"{SINE} --steps 8 --out run")
    assert (status, out, signal.getsignal(sent)) == (128 + sent, "", signal.default_int_handler)
    assert err.endswith("Interrupted at step 6; add --resume to go on.\n")
    assert load_run(Path("run")).progress[:2] == ("interrupted", 4)  # the one validated
    assert "Resuming from step 6." in fastvrf("train sine --out run --resume").err
    assert_same_run("run", "whole")


@posix
def test_a_second_ctrl_c_stops_at_once_and_saves_the_last_good_step(fastvrf, request, monkeypatch):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    for _ in range(2):
        at_call(monkeypatch, Step, "__call__", 7, lambda: signal.raise_signal(signal.SIGINT))
    status, _, err = fastvrf(f"{SINE} --steps 8 --out run")
    assert (status, load_run(Path("run")).progress[:2]) == (130, ("interrupted", 4))
    assert "Interrupted at step 4;" in err


@posix
def test_kill_9_of_a_real_process_which_kept_others_out_until_then(fastvrf, monkeypatch):
    command = "train sine --tasks 2 --bases 16 --steps 120 --validations 3"
    monkeypatch.setattr("fastvrf.training.validation.MOST_EPISODES", 500)
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    arguments = [sys.executable, "-m", "fastvrf", *command.split(), "--out", "run"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if line.startswith("train  40%"))
            process.send_signal(signal.SIGSTOP)
            for option in ("--resume", "--overwrite"):
                assert "another fastvrf train is" in fastvrf(f"{command} --out run {option}").err
        finally:
            process.kill()
    assert "Resuming from step" in fastvrf(f"{command} --out run --resume").err
    fastvrf(f"{command} --out whole")
    assert_same_run("run", "whole")


def test_minutes_count_on_from_the_checkpoint(fastvrf, monkeypatch):
    now, step = [0], Step.__call__
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(Step, "__call__", lambda *call: step(*call) or now.append(now.pop() + 6))
    fastvrf(f"{SINE} --minutes 1 --out whole")
    killed(fastvrf, f"{SINE} --minutes 1 --out run", 9)
    now[0] += 3600
    result = fastvrf(f"{SINE} --minutes 1 --out run --resume --json")
    assert "Resuming from step 5." in result.err
    assert (result.json()["steps"], result.json()["seconds"]) == (10, 60)
    assert_same_run("run", "whole")


def test_a_finished_run_says_so_and_is_left_alone(fastvrf):
    first, before = fastvrf(f"{SINE} --steps 4 --out run --json").json(), files("run")
    again = fastvrf(f"{SINE} --steps 4 --out run --json --resume")
    assert "run has finished, so there is nothing to resume" in again.err
    assert (again.json(), files("run")) == (first, before)
    shutil.copytree(FORMAT_1 / "sine", "old")
    assert "old has finished" in fastvrf("train sine --out old --resume").out


def test_a_stored_unfinished_run_resumes(fastvrf):
    shutil.copytree(FORMAT_2 / "sine", "run")
    before, start = read_metrics(Path("run")), read_checkpoint(Path("run/checkpoint.safetensors"))
    result = fastvrf("train sine --out run --resume --json")
    assert f"Resuming from step {start.progress.steps}." in result.err
    assert result.json()["steps"] == load_run(Path("run")).config.training.steps
    after = read_metrics(Path("run"))
    assert after[: len(before)] == before
    losses = [record["losses"]["prediction"] for record in after if "losses" in record]
    assert losses[-1] < losses[1] / 2


def test_a_stored_dkt_resumes_as_the_model_that_it_began_as(fastvrf):
    shutil.copytree(FORMAT_2 / "dkt", "run")
    before = load_run(Path("run")).model.state_dict()
    options = "--preset default --method dkt --backbone linear --latent 3 --tasks 4 --steps 6"
    result = fastvrf(f"train periodic --out run --resume {options} --no-validate")
    assert "Resuming from step" in result.err
    _, model, progress = load_run(Path("run"))
    assert (model.state_dict().keys(), progress.status) == (before.keys(), "finished")
    unbroken = json.loads((FORMAT_2 / "dkt.json").read_text())
    assert read_metrics(Path("run"))[-1]["losses"] == pytest.approx(unbroken, rel=1e-4)


def edit_record(**changes):
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"config": record["config"] | changes}))


@pytest.mark.parametrize(
    ("options", "harm", "message"),
    [
        ("sine --steps 9", None, "--steps is 9, but 60 in the run to resume"),
        ("sine --minutes 1", None, "--minutes is 1.0, but the run to resume has none"),
        ("sine --seed 3", None, "--seed is 3, but 0"),
        ("sine --bases exact", None, "--bases is exact, but 16"),
        ("sine --no-validate", None, "--validations is 0, but"),
        ("sine --bf16", None, "--bf16 is True, but False"),
        ("sine --preset paper", None, "--preset is paper, but default"),
        ("periodic", None, "the data set is periodic, but the run to resume is of sine"),
        ("sine --overwrite", None, "either --resume or --overwrite"),
        ("sine", lambda: os.truncate("run/checkpoint.safetensors", 999), "is damaged"),
        ("sine", lambda: os.remove("run/checkpoint.safetensors"), "no checkpoint.safetensors"),
        ("sine", lambda: os.remove("run/run.json"), "has weights but no run.json"),
        ("sine", lambda: edit_record(input_shape=[-1]), "input_shape is [-1]"),
        ("sine", lambda: edit_record(bases=17), "is not of the model"),
    ],
)
def test_a_resume_that_cannot_be_is_refused_and_changes_nothing(fastvrf, options, harm, message):
    shutil.copytree(FORMAT_2 / "sine", "run")
    if harm:
        harm()
    before = files("run")
    status, _, err = fastvrf(f"train {options} --out run --resume")
    assert (status, err.count("\n"), files("run")) == (1, 1, before)
    assert message in err


def test_a_run_that_diverged_or_whose_classes_changed_is_not_resumed(fastvrf):
    fastvrf(f"{SINE} --steps 8 --learning-rate 1e20 --out wild")
    assert "wild diverged" in fastvrf("train sine --out wild --resume").err

    def write(classes, width=6):
        labels = np.arange(4 * classes) % classes
        features = np.random.default_rng(0).random((len(labels), width), "f")
        np.savez("own.npz", features=features, labels=labels)

    write(20)
    killed(fastvrf, "train own.npz --way 2 --steps 4 --preset default --out run", 3)
    write(30)
    refusal = fastvrf("train ./own.npz --way 2 --steps 4 --preset default --out run --resume").err
    assert "when the run began" in refusal
    write(20, width=7)
    assert (
        "shape [7] with classes, but had inputs of shape [6]"
        in fastvrf("train own.npz --out run --resume").err
    )


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "metrics.jsonl"])
def test_another_programs_file_is_not_replaced_unasked(fastvrf, name):
    Path(name).write_text("mine")
    for option in ("", "--resume"):
        assert f"{name} would be replaced" in fastvrf(f"{SINE} --steps 1 --out . {option}").err
    assert files(".") == {name: b"mine"}


def test_a_process_that_cannot_see_the_run_does_not_start_afresh(fastvrf, monkeypatch):
    def beside_one_that_sees_it(*numbers):
        return list(map(max, numbers, (1, -1)))

    monkeypatch.setattr("fastvrf._distributed.largest", beside_one_that_sees_it)
    assert "all must share run" in fastvrf(f"{SINE} --steps 1 --out run --resume").err
    assert not Path("run").exists()


def test_own_splits_need_no_validation_classes_if_none_is_asked_for(fastvrf):
    np.savez("own.npz", train_features=np.eye(20), train_labels=np.arange(20) % 5)
    assert "--no-validate needs no val" in fastvrf("train own.npz --steps 1 --out run").err
    assert fastvrf("train own.npz --steps 1 --out run --no-validate").status == 0


def test_a_run_made_while_the_data_loaded_is_not_replaced(fastvrf, monkeypatch):
    def late(folder):
        shutil.copytree(FORMAT_1 / "sine", folder)
        return reserved(folder)

    monkeypatch.setattr("fastvrf.training.trainer.reserved", late)
    assert "already holds a run" in fastvrf(f"{SINE} --steps 1 --out run").err
    assert files("run") == files(FORMAT_1 / "sine")
