"""The estimators and ``StreamingRidge`` at their largest, each in a process of its own."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import fastvrf
from fastvrf._accuracy import rms
from fastvrf.estimators import FewShotClassifier, FewShotRegressor
from fastvrf.nn import RandomFeatures, StreamingRidge

Result = tuple[float, str]  # the seconds of the fit, and how good it is
BATCH = 10_000


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def many_classes(classes: int, shots: int) -> Result:
    """Generated embeddings, 1,024 wide."""
    random, model = np.random.default_rng(0), FewShotClassifier()
    means, y = random.normal(size=(classes, 1024)).astype("f"), np.arange(classes).repeat(shots)
    x, query = (m + 4 * random.standard_normal(m.shape, "f") for m in (means[y], means))
    seconds = timed(lambda: model.fit(x, y))
    return seconds, f"accuracy {model.score(query, np.arange(classes)):.1%}"


def kin40k(folder: Path, rows: int) -> Result:
    """Split 0. The error is over the training targets' standard deviation."""
    table, masks = (
        np.loadtxt(folder / f"{n}.csv.gz", delimiter=",") for n in ("data", "test_mask")
    )
    train, test, model = table[masks[:, 0] == 0][:rows], table[masks[:, 0] == 1], FewShotRegressor()
    seconds = timed(lambda: model.fit(train[:, :-1], train[:, -1]))
    mean, std = model.predict(test[:, :-1], return_std=True)
    errors = mean - test[:, -1]
    error, covered = errors.dot(errors) / len(errors), (abs(errors) < 1.96 * std).mean()
    return seconds, f"RMSE {error**0.5 / train[:, -1].std():.4f}; {covered:.1%} within 1.96 std"


def batches(rows: int) -> Iterator[tuple[Tensor, Tensor]]:
    generator = torch.Generator().manual_seed(0)
    for _ in range(rows // BATCH):
        x = torch.randn(BATCH, 17, generator=generator)
        yield x[:, 1:], x[:, 1:3].sum(1, keepdim=True).sin() + 0.1 * x[:, :1]


def stream(rows: int) -> Result:
    torch.manual_seed(0)
    model = StreamingRidge(RandomFeatures(16, 1024, lengthscale=4.0), 1e-3)
    seconds = timed(lambda: [model.update(x, y) for x, y in batches(rows)])
    return seconds, f"{model.count:,} rows"


def agreement(rows: int) -> Result:
    """The error of predictions against one fit in float64, with the rows in another order."""
    torch.manual_seed(0)
    features = RandomFeatures(16, 1024, lengthscale=4.0)
    (x, y), query = map(torch.cat, zip(*batches(rows), strict=True)), torch.randn(1000, 16)
    model, order = StreamingRidge(features, 1e-3), torch.randperm(rows).split(BATCH)
    seconds = timed(lambda: [model.update(x[some], y[some]) for some in order])
    streamed, single = (
        model(query),
        fastvrf.rff_krr(x, y, query, features.omega, features.bias, 1e-3),
    )
    features.double()
    truth = fastvrf.rff_krr(
        x.double(), y.double(), query.double(), features.omega, features.bias, 1e-3
    )
    return seconds, f"error {rms(streamed - truth):.2g}; `rff_fit`'s is {rms(single - truth):.2g}"


def row(job: Callable[[], Result]) -> str:
    seconds, quality = job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB
    return f"{seconds:.0f} | {peak:,.0f} | {quality}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.many_rows", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that has uci/kin40k")
    parser.add_argument("--only", default="", help="run the jobs whose name holds this")
    parser.add_argument("--smoke", action="store_true", help="small problems, to test the harness")
    args = parser.parse_args(arguments)
    part, table = 100 if args.smoke else 1, args.data / "uci" / "kin40k"
    jobs = {
        "`FewShotClassifier`, 1,000 classes × 16": partial(many_classes, 1000 // part, 16),
        "`FewShotClassifier`, 1,000 classes × 17": partial(many_classes, 1000 // part, 17),
        "`FewShotRegressor`, 16,000 rows of kin40k": partial(kin40k, table, 16_000 // part),
        "`FewShotRegressor`, all 36,000 rows of kin40k": partial(kin40k, table, 36_000 // part),
        "`StreamingRidge`, D = 1,024, one million rows": partial(stream, 10**6 // part),
        "`StreamingRidge`, ten million rows": partial(stream, 10**7 // part),
        "`StreamingRidge`, one million shuffled rows": partial(agreement, 10**6 // part),
    }
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}\n")
    print("| job | seconds | peak MiB | result |\n" + "| --- " * 4 + "|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in (name for name in jobs if args.only in name):
            print(f"| {name} | {pool.submit(row, jobs[name]).result()} |", flush=True)


if __name__ == "__main__":
    main()
