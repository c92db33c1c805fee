"""Two processes on loopback, started by torchrun, against one."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fastvrf import _distributed as distributed
from fastvrf.cli.common.options import choose_device
from fastvrf.errors import InputError
from fastvrf.runs.folder import load_run
from tests.cli import two_processes
from tests.cli.test_resume import assert_same_run, outcome
from tests.training.test_runs import FORMAT_1

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals")


def torchrun(folder, *arguments):
    """Its output and errors. The processes meet on a free port of the loopback interface."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])  # so that a script finds `tests`
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*launcher, *arguments], cwd=folder, env=environment, **pipes) as process:
        try:
            out, err = process.communicate(timeout=600)
        finally:
            process.terminate()  # torchrun passes it on; a kill would orphan the two
    assert process.returncode == 0, err
    return out, err


def test_two_processes_do_what_one_does(tmp_path):
    """One test, so that parallel workers do not each pay for the start."""
    shutil.copytree(FORMAT_1 / "sine", tmp_path / "old")
    x = np.random.default_rng(0).random((80, 6), "f")
    np.savez(tmp_path / "own.npz", features=x, labels=np.arange(80) % 20)
    one, two = tmp_path / "one", tmp_path / "two"
    for folder in (one, two):
        folder.mkdir()
    with chdir(one):
        two_processes.record()
    torchrun(two, two_processes.__file__)
    alone = json.loads((one / "process-0").read_text())
    for process in ("process-0", "process-1"):
        check_gradients(one, two, process)
        check_commands(json.loads((two / process).read_text()), alone, load_run(two / "minutes"))
    check_training(outcome(two / "train"), outcome(one / "train"))
    assert_same_run(two / "run", two / "whole")
    assert [load_run(folder / "one").config.training.batch_size for folder in (one, two)] == [1, 2]


def check_gradients(one, two, process):
    for case in two_processes.STEPS:
        ours, expected = load_file(two / f"{process} {case}"), load_file(one / f"process-0 {case}")
        assert ours.keys() == expected.keys()
        for name, tensor in expected.items():
            assert (ours[name] - tensor).norm() <= 1e-3 * tensor.norm(), (case, name)


def check_commands(ours, alone, timed):
    for name, figure in product(("eval", "rounds"), ("mse", "ci95", "episodes")):
        assert ours[name]["out"][figure] == pytest.approx(alone[name]["out"][figure], rel=1e-4)
    assert "in 2 processes" in ours["train"]["err"]
    assert (ours["minutes"]["status"], timed.progress.status) == (0, "finished")
    assert "Taking --tasks 2, not 1" in ours["one task"]["err"]
    assert ours["stop"]["status"] in (128 + signal.SIGINT, 128 + signal.SIGTERM)
    assert "Interrupted at step 5;" in ours["stop"]["err"]
    assert "Resuming from step 5." in ours["resume"]["err"]
    for name in ("failure", "later"):
        assert ours[name]["status"].endswith(("cannot be solved", "weights are unusable"))


def check_training(ours, alone):
    (weights, progress, metrics), (expected, their_progress, their_metrics) = ours, alone
    assert progress == their_progress
    torch.testing.assert_close(weights, expected, atol=1e-4, rtol=0)  # they move by up to 3e-3
    torch.testing.assert_close(metrics, their_metrics, atol=0, rtol=1e-3)


def test_under_torchrun_only_the_first_process_speaks(tmp_path):
    command = "-m fastvrf train sine --out run --steps 3 --tasks 1 --device cpu --json"
    out, err = torchrun(tmp_path, *command.split())
    assert json.loads(out)["steps"] == 3
    assert err.count("Training metavrf") == 1
    assert "only 1 of the processes can help" in err
    assert "Warning" not in err
    assert load_run(Path(tmp_path, "run")).progress.status == "finished"


@pytest.mark.parametrize(("count", "size"), [(0, 2), (1, 3), (6, 3), (7, 3), (11, 4)])
def test_the_shards_are_the_indices_in_order_and_nearly_equal(monkeypatch, count, size):
    monkeypatch.setattr(distributed, "size", lambda: size)
    shards = []
    monkeypatch.setattr(distributed, "rank", lambda: len(shards))
    for _ in range(size):
        shards.append(distributed.shard(range(5, 5 + count)))
    assert [index for shard in shards for index in shard] == list(range(5, 5 + count))
    assert len(shards[0]) - len(shards[-1]) == (count % size > 0)


def test_each_process_takes_the_gpu_of_its_local_rank(monkeypatch):
    made_current, gpus = [], torch.device("cuda")
    monkeypatch.setattr(distributed, "size", lambda: 4)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: gpus)
    for module in (torch.accelerator, torch.cuda):
        monkeypatch.setattr(module, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", made_current.append)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [choose_device("cuda")] == made_current == [torch.device("cuda:1")]
    with pytest.raises(InputError, match="under torchrun it must be cpu or cuda"):
        choose_device("cuda:0")
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(InputError, match="a GPU of its own, and this machine has 2"):
        choose_device("cuda")


def test_other_commands_refuse_torchrun(fastvrf, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "any")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert fastvrf("demo").err == "error: only train and eval run under torchrun\n"
