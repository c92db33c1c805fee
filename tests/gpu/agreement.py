"""Scores a trained MetaVRF through the cuda backend and the CPU's, and fails unless they agree.

Without a GPU, the cuda backend's kernels run in the simulator.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor

from fastvrf.backends import BACKENDS
from fastvrf.errors import InputError
from fastvrf.evaluation.stored_run import HeldOutSplit, RunEvaluator
from fastvrf.methods.checks import require_counts
from fastvrf.runs.folder import Run, load_run

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TOLERANCE = 1e-4  # of the largest logit
BATCH = 25  # episodes


class Answers(NamedTuple):
    cuda: Tensor  # logits, [episodes, m, way]
    cpu: Tensor
    targets: Tensor  # [episodes, m]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tests.gpu.agreement", description=__doc__)
    parser.add_argument("run", type=Path, help="of MetaVRF on classes, with a number of --bases")
    parser.add_argument("--data", type=Path, default=os.environ.get("FASTVRF_DATA") or None)
    parser.add_argument("--episodes", type=int, default=3)
    parser.add_argument("--way", type=int, default=20)
    parser.add_argument("--shot", type=int, default=1)
    parser.add_argument("--queries", type=int, help="of each class; by default the protocol's")
    options = parser.parse_args(arguments)
    try:
        with cuda_backend() as kernels:
            answers = answer(options)
    except InputError as error:
        parser.error(str(error))
    where = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "simulated"
    print(f"Triton kernels: {', '.join(sorted(set(kernels))) or 'none'}")
    print(f"{options.way}-way {options.shot}-shot, episodes: {options.episodes}, cuda: {where}")
    return judge(answers, kernels)


@contextlib.contextmanager
def cuda_backend() -> Iterator[list[str]]:
    """Makes ``backend="cuda"`` work here, and lists the Triton kernels that run."""
    if DEVICE.type == "cuda":
        from triton import knobs

        # Triton loads a kernel for its first launch. Later ones may be replayed, past its hooks.
        loaded: list[str] = []
        knobs.runtime.kernel_load_end_hook.add(lambda module, code, name, *_: loaded.append(name))
        yield loaded
        return
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported
    from tests.triton_kernels.interpreter import recording
    from tests.triton_kernels.simulated import PROCESSORS, simulated_backend

    with mock.patch.dict(BACKENDS, cuda=simulated_backend(90, PROCESSORS[90])), recording() as ran:
        yield ran


@torch.no_grad()
def answer(options: argparse.Namespace) -> Answers:
    """Both heads get the same features, since cuDNN's convolutions round unlike a CPU's."""
    require_counts(episodes=options.episodes)
    evaluator = RunEvaluator(
        _load(options.run, "cuda"), HeldOutSplit(data=options.data, device=DEVICE)
    )
    on_cpu = _load(options.run, "cpu").model
    shape = evaluator.shape(options.way, options.shot, options.queries)
    batches = []
    for first in range(0, options.episodes, BATCH):
        episodes = range(first, min(first + BATCH, options.episodes))
        x, y, query, targets = evaluator.tasks.sample(shape, 0, episodes)
        x, query = evaluator.model.task_features(x, y, query)
        ours = evaluator.model.predict_from_features(x, y, query).cpu()
        batches.append(
            (ours, on_cpu.predict_from_features(x.cpu(), y.cpu(), query.cpu()), targets.cpu())
        )
    return Answers(*map(torch.cat, zip(*batches, strict=True)))


def _load(folder: Path, backend: str) -> Run:
    run = load_run(folder, backend)
    has_draws = run.config.model.options.get("bases", "exact") != "exact"
    if run.config.model.method != "metavrf" or not has_draws or not run.config.data.has_classes:
        raise InputError(
            f"{folder} is not MetaVRF with random features, on classes; "
            "train one with `fastvrf train omniglot --bases 512`"
        )
    return run


def judge(answers: Answers, kernels: list[str]) -> int:
    cuda, cpu, targets = answers
    scores = [100 * (logits.argmax(-1) == targets).double().mean().item() for logits in (cuda, cpu)]
    difference, allowed = (cuda - cpu).abs().max().item(), TOLERANCE * cpu.abs().max().item()
    faults = {
        "no Triton kernel ran": not kernels,
        "the logits disagree": not difference <= allowed,
        # A near tie may fall either way: one query, or one in ten thousand.
        "the scores disagree": abs(scores[0] - scores[1]) > max(0.01, 150 / targets.numel()),
    }
    verdict = "; ".join(fault for fault, found in faults.items() if found)
    print(
        f"{verdict or 'agree'}: cuda {scores[0]:.2f}%, cpu {scores[1]:.2f}%, "
        f"logits differ by {difference:.1e} (limit {allowed:.1e})"
    )
    return int(bool(verdict))


if __name__ == "__main__":
    sys.exit(main())
