"""``HadamardDraws`` against dense draws, which are other bases, and against torch's transforms."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import fastvrf
from bench import machine, workloads
from bench.tuned import by_triangular_solves
from bench.workloads import LARGE_D, Cell
from fastvrf._accuracy import error_ratio, rms
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.jobs import Inputs, Run
from fastvrf.diagnostics.memory import peak_memory, warm_allocator

# Three rounds of signs [3, blocks, p] and H, from points [rows, p] to [rows, blocks · p].
Transform = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
WIDTHS = (16, 64, 256, 1024)
TARGETS = {  # over our dense path, plain torch and the best torch transform
    "predict-large-D": (4, 15, 2),
    "train-large-D": (4, None, 2),
    "features-d1024": (8, None, 2),
}
MOST_MEBIBYTES = 300


def points_first(points: Tensor, signs: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    rows = points[:, None]
    for diagonal in signs:
        rows = (outer @ ((rows * diagonal).unflatten(2, (-1, len(inner))) @ inner)).flatten(2)
    return rows.flatten(1)


def points_last(points: Tensor, signs: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    """The signs are folded into the small matrices."""
    columns = points.T.contiguous().unflatten(0, (len(outer), len(inner)))
    for diagonal in signs:
        columns = inner * diagonal.unflatten(1, (len(outer), 1, len(inner))) @ columns
        columns = (outer.expand(len(columns), -1, -1) @ columns.flatten(2)).view(columns.shape)
    return columns.flatten(0, 2).T


def butterflies(points: Tensor, signs: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    columns = points.T
    for diagonal in signs:
        columns = diagonal[..., None] * columns
        for bit in range(signs.shape[2].bit_length() - 1):
            a, b = columns.unflatten(1, (-1, 2, 1 << bit)).unbind(2)
            columns = torch.stack([a + b, a - b], 2).flatten(1, 3)
    return columns.flatten(0, 1).T


def in_torch(transform: Transform, draws: fastvrf.HadamardDraws, job: str) -> Callable[..., Tensor]:
    """The tuned rival's algebra, with this transform in place of its product."""
    size = max(64, 1 << (draws.width - 1).bit_length())
    matrix, side = torch.ones(1, 1), 1 << size.bit_length() // 2
    while len(matrix) < side:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    outer, inner = matrix[: size // side, : size // side].to(draws.signs), matrix.to(draws.signs)
    signs, lengths = draws.signs.view(3, -1, size), draws.lengths * size**-1.5

    def cosines(points: Tensor, mean: Tensor, std: Tensor, bias: Tensor) -> Tensor:
        rows = (points * std[:, None]).flatten(0, 1)
        rows = transform(pad(rows, (0, size - draws.width)), signs, outer, inner)
        phases = torch.addcmul(bias, rows, lengths).add_((points @ mean[..., None]).flatten(0, 1))
        z = phases.cos() if phases.requires_grad else phases.cos_()
        return z.unflatten(0, points.shape[:2])

    def features(query: Tensor, mean: Tensor, std: Tensor, bias: Tensor, **_: Tensor) -> Tensor:
        return cosines(query, mean, std, bias).mul_(math.sqrt(2 / len(bias)))

    def predict(x: Tensor, y: Tensor, query: Tensor, ridge: Tensor, **rest: Tensor) -> Tensor:
        support, squared_scale = cosines(x, **rest), 2 / len(lengths)
        alpha = by_triangular_solves(squared_scale * (support @ support.mT), y, ridge)
        return cosines(query, **rest) @ (squared_scale * alpha.mT @ support).mT

    return features if job == "features" else predict


def ours(job: str, inputs: dict[str, Any], backend: str | None = None) -> Run:
    if job != "features":
        return jobs.ours(job, inputs, backend)
    bases = fastvrf.GaussianBases(inputs["mean"], inputs["std"], inputs["draws"])
    return lambda: (fastvrf.rff_features(inputs["query"], bases, inputs["bias"], backend=backend),)


def plain(job: str, inputs: Inputs) -> Run:
    if job != "features":
        return jobs.plain(job, inputs)
    return ours(job, inputs, "reference")


def fastest_transform(
    job: str, inputs: dict[str, Any], truths: tuple[Tensor, ...], compiling: bool
) -> tuple[str, Run]:
    tensors = {key: value for key, value in inputs.items() if key != "draws"}
    runs = {}
    for transform in points_first, points_last, butterflies:
        function, name = in_torch(transform, inputs["draws"], job), transform.__name__
        runs[name] = jobs.as_run(function, job, tensors)
        if compiling:
            runs[f"{name}, compiled"] = jobs.as_run(
                torch.compile(function, dynamic=False), job, tensors
            )
    for run in runs.values():
        assert all(rms(a - b) <= 1e-3 * rms(b) for a, b in zip(run(), truths, strict=True))
    best = min(runs, key=lambda name: machine.median_time(runs[name], inputs["x"].device.type))
    return best.replace("_", " "), runs[best]


def row(cell: Cell, args: argparse.Namespace) -> str:
    job, size, _ = cell
    dense = workloads.inputs(cell, args.device)
    generator = torch.Generator(args.device).manual_seed(0)
    draws = fastvrf.HadamardDraws.sample(size.D, size.d, generator=generator, device=args.device)
    inputs: dict[str, Any] = dense | {"draws": draws}
    singles = plain(job, dense | {"draws": draws.dense()})()
    doubles = {key: value.to(torch.float64) for key, value in inputs.items()}
    truths = plain(job, doubles | {"draws": doubles["draws"].dense()})()
    runs = [ours(job, inputs), ours(job, inputs, "torch")]
    for run in runs:
        assert all(error_ratio(*three) <= 1 for three in zip(run(), singles, truths, strict=True))
    torch.compiler.reset()
    name, rival = fastest_transform(job, inputs, truths, args.compile and str(cell) in TARGETS)
    runs += [ours(job, dense), plain(job, dense), rival]
    timed = [machine.synchronised(run, args.device) for run in runs]
    own, by_torch, *others = machine.in_turns(timed, args.turns, time.perf_counter)
    ratios = [
        f"{other / own:.1f}×" + machine.verdict(target, other >= (target or 0) * own)
        for other, target in zip(others, TARGETS.get(str(cell), [None] * 3), strict=True)
    ]
    return f"| {cell} | {1e3 * own:.3g} | {1e3 * by_torch:.3g} | {' | '.join(ratios)} | {name} |"


def memory(device: str, bases: int) -> str:
    size = LARGE_D._replace(tasks=1, d=1600, D=1)
    inputs: dict[str, Any] = workloads.inputs(Cell("predict", size), device)
    inputs["draws"] = fastvrf.HadamardDraws.sample(bases, size.d, device=device)
    inputs["bias"] = math.tau * torch.rand(bases, device=device)
    run = jobs.ours("predict", inputs)
    peak, seconds = (
        (peak_memory(run, device) or math.nan) / 2**20,
        machine.median_time(run, device),
    )
    return (
        f"One 20-way 5-shot task at d = {size.d:,} and D = {bases:,} takes {seconds:.2f} s, and "
        f"{peak:.0f} MiB beyond its inputs{machine.verdict(MOST_MEBIBYTES, peak < MOST_MEBIBYTES)}."
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.hadamard", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--turns", type=int, choices=range(1, 100), metavar="N", default=15)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--smoke", action="store_true", help="small problems, to test the harness")
    args = parser.parse_args(arguments)
    size = LARGE_D._replace(n=5, m=5, D=1024) if args.smoke else LARGE_D
    cells = [Cell("predict", size), Cell("train", size)]
    cells += [Cell("features", size._replace(name=f"d{d}", tasks=1, d=d)) for d in WIDTHS]
    warm_allocator()
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}\n")
    print(
        "| cell | ms | torch backend, ms | over our dense path | over plain, dense "
        "| over torch's best transform | which is |"
    )
    print("| --- " * 7 + "|")
    for line in map(partial(row, args=args), cells):
        print(line, flush=True)
    print("\n" + memory(args.device, 2**12 if args.smoke else 2**20))


if __name__ == "__main__":
    main()
