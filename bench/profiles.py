"""Lists the time of each kernel: in every cell, in a step of training and in an evaluation.

This is a command of its own because a GPU's profiler slows the launches of its process.
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import ProfilerActivity

from bench import workloads
from bench.harness import machine, result_files, setting
from bench.harness.tables import milliseconds, table
from bench.parts.jobs.contenders import CONTENDERS, Contender, Problem
from fastvrf.data import ClassTasks
from fastvrf.diagnostics.problems import Cell, RandomTensors
from fastvrf.methods import MetaVRF
from fastvrf.nn.backbones import conv4_256, res6
from fastvrf.training import evaluate, train

Profile = dict[str, Any]
IMAGE = (1, 28, 28)
DRAWINGS = 20  # of each class, as in Omniglot
# The sizes of Omniglot's two presets: the backbone, the model's options and the training's.
PRESETS = {
    "default": (res6, {}, {"way": 40, "queries": 2, "batch_size": 1, "optimizer": "muon"}),
    "paper": (
        conv4_256,
        {"bases": 512, "context": "cell", "focus": False},
        {"way": 5, "queries": 15, "batch_size": 6, "optimizer": "adamw"},
    ),
}


class Profiler:
    """Records what runs inside it: a GPU's kernels, or a CPU's operators."""

    def __init__(self, device: str) -> None:
        self.device = device
        activity = ProfilerActivity.CUDA if device == "cuda" else ProfilerActivity.CPU
        self.profile = torch.profiler.profile(activities=[activity])

    def __enter__(self) -> Self:
        torch.get_device_module(self.device).synchronize()
        self.profile.start()
        self.began = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        torch.get_device_module(self.device).synchronize()
        self.seconds = time.perf_counter() - self.began
        self.profile.stop()

    def per_call(self, calls: int) -> Profile:
        """Return the seconds and the kernels of one call, of the ``calls`` that were recorded."""
        kernels = kernel_times(self.profile.events(), self.device, calls)
        return {"seconds": self.seconds / calls, "kernels": kernels}


def kernel_times(events: Iterable[FunctionEvent], device: str, calls: int) -> list[dict[str, Any]]:
    """List each kernel's launches and seconds in one call, the slowest first."""
    launches: Counter[str] = Counter()
    microseconds: Counter[str] = Counter()
    for event in events:
        if device == "cpu":
            microseconds[event.name] += event.self_cpu_time_total
        elif event.device_type == DeviceType.CUDA and not event.is_user_annotation:
            microseconds[event.name] += event.time_range.elapsed_us()
        else:  # a launch on the host, or a named span of kernels that are counted themselves
            continue
        launches[event.name] += 1
    if device == "cuda" and not launches:
        raise RuntimeError("torch's profiler saw no kernel; check that CUPTI works here")
    return [
        {"name": name, "launches": launches[name] / calls, "seconds": total / calls / 1e6}
        for name, total in microseconds.most_common()
    ]


def _profile_calls(run: Callable[[], object], device: str, calls: int) -> Profile:
    for _ in range(3):  # kernels are compiled and checked, and a replay is recorded
        run()
    with Profiler(device) as profiler:
        for _ in range(calls):
            run()
    return profiler.per_call(calls)


def _profile_cell(cell: Cell, contender: Contender, device: str) -> Profile:
    run, _ = Problem(cell, device).checked(contender)
    return _profile_calls(run, device, calls=5)


def _random_tasks(classes: int, shape: tuple[int, ...], device: str) -> ClassTasks:
    """Make classes of uniform noise, and seed the weights of the model that is built next."""
    torch.manual_seed(1)
    inputs = RandomTensors().uniform(classes * DRAWINGS, *shape).to(device)
    return ClassTasks(inputs, torch.arange(len(inputs)) // DRAWINGS)


def _profile_step(preset: str, graph: bool, device: str, smoke: bool) -> Profile:
    """Profile a step with the drawing of its tasks. Callbacks come at step 1 and every 50th."""
    backbone, model_options, options = PRESETS[preset]
    first, last = (1, 2) if smoke else (50, 100)
    if smoke:
        options = options | {"way": 2, "queries": 1, "batch_size": 1}
    tasks = _random_tasks(2 if smoke else 1000, IMAGE, device)
    model = MetaVRF(backbone(IMAGE), backend=device, **model_options).to(device)
    profiler = Profiler(device)
    profiling = ExitStack()

    def switch(record: dict[str, Any]) -> None:
        if record["step"] == first:
            profiling.enter_context(profiler)
        elif record["step"] == last:
            profiling.close()

    options = options | {"steps": last, "shot": 1, "graph": graph}
    with profiling:
        train(model, tasks, callbacks=[switch], progress=False, **options)
    return profiler.per_call(last - first)


def _profile_evaluation(exact: bool, device: str, smoke: bool) -> Profile:
    """Profile a whole ``evaluate`` of 5-shot tasks, on points that are already embedded."""
    way, episodes, bases = (2, 2, 64) if smoke else (100, 50, 65_536)
    tasks = _random_tasks(4 * way, (256,), device)
    model = MetaVRF(torch.nn.Linear(256, 256), backend=device, bases="exact" if exact else bases)
    run = partial(evaluate, model.to(device), tasks, way=way, shot=5, episodes=episodes)
    return _profile_calls(run, device, calls=1)


def subjects(device: str, smoke: bool) -> Iterator[tuple[str, Callable[[], Profile]]]:
    """Yield the name of everything that can be profiled, with the function that profiles it."""
    for cell in workloads.cells(device, smoke):
        for contender in (CONTENDERS["fastvrf"], CONTENDERS["fastvrf fast"]):
            if not contender.declines(cell, device):
                yield (
                    f"{cell}-{contender.precision}",
                    partial(_profile_cell, cell, contender, device),
                )
    yield "evaluation-exact", partial(_profile_evaluation, True, device, smoke)
    yield "evaluation-features", partial(_profile_evaluation, False, device, smoke)
    for preset in PRESETS:
        yield f"step-{preset}", partial(_profile_step, preset, False, device, smoke)
    if device == "cuda":
        for preset in PRESETS:
            yield f"step-{preset}-graph", partial(_profile_step, preset, True, device, smoke)


def profile_table(name: str, profile: Profile, top: int = 8) -> str:
    """Write the slowest kernels, the sum of the others, and the time in which none ran."""
    slowest = profile["kernels"][:top]
    others = profile["kernels"][top:]
    if others:
        sums = {key: sum(kernel[key] for kernel in others) for key in ("launches", "seconds")}
        slowest.append({"name": f"{len(others)} others", **sums})
    rows = [[f"{k['name']:.80}", f"{k['launches']:g}", milliseconds(k)] for k in slowest]
    rest = profile["seconds"] - sum(kernel["seconds"] for kernel in profile["kernels"])
    rows.append(["in none of these", "", milliseconds({"seconds": max(rest, 0)})])
    title = f"{name}: {milliseconds(profile)} ms under the profiler"
    return table(title, ["kernel", "launches", "ms"], rows)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.profiles", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, help="a JSON file for every kernel's figures")
    parser.add_argument("--smoke", action="store_true", help="small problems, to test the harness")
    parser.add_argument("only", nargs="*", default=[""], help="parts of names, such as large-D")
    args = parser.parse_args()
    known = dict(subjects(args.device, args.smoke))
    if unknown := [part for part in args.only if not any(part in name for name in known)]:
        parser.error(f"no name has {unknown[0]!r} in it; the names are {', '.join(known)}")
    try:
        setting.require_native_code(args.device)
    except ValueError as error:
        parser.error(str(error))
    results = setting.describe(args.device, args.smoke) | {"profiles": {}, "failed": {}}
    for name in [name for name in known if any(part in name for part in args.only)]:
        try:
            results["profiles"][name] = known[name]()
            print(profile_table(name, results["profiles"][name]), end="\n\n", flush=True)
        except Exception:  # the other profiles are still worth having
            results["failed"][name] = traceback.format_exc()
            print(f"{name} failed: {results['failed'][name]}", file=sys.stderr)
        if args.out:
            result_files.write(args.out, results)
        if args.device == "cuda" and machine.gpu_is_lost():
            break
    return int(bool(results["failed"]))


if __name__ == "__main__":
    sys.exit(main())
