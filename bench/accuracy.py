"""Prints each benchmark case's error. ``docs/numerics.md`` has the worst of each job."""

import argparse

import torch

from bench import workloads
from fastvrf._accuracy import error_ratio, rms
from fastvrf.diagnostics import jobs


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.accuracy", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    print("| cell | fastvrf | plain torch | share of the rule |\n| --- | --- | --- | --- |")
    for cell in workloads.cells(device, smoke=False):
        if not cell.in_mean:
            continue
        inputs = workloads.inputs(cell, device)
        doubles = {key: tensor.to(torch.float64) for key, tensor in inputs.items()}
        runs = (
            jobs.ours(cell.job, inputs),
            *(jobs.plain(cell.job, t) for t in (inputs, doubles)),
        )
        # Of a cell's value and gradients, the one that comes nearest to breaking the rule.
        ours, plain, truth = max(
            zip(*(run() for run in runs), strict=True), key=lambda r: error_ratio(*r)
        )
        errors = " | ".join(f"{rms(side - truth) / rms(truth):.1e}" for side in (ours, plain))
        print(f"| {cell} | {errors} | {error_ratio(ours, plain, truth):.2f} |")


if __name__ == "__main__":
    main()
