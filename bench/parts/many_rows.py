"""The estimators and ``StreamingRidge`` at their largest, each in a process of its own."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fastvrf
from bench import uci
from bench.harness.case import Case, Part, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import by_case, table
from fastvrf._accuracy import rms
from fastvrf.diagnostics.problems import RandomTensors
from fastvrf.diagnostics.timer import time_once
from fastvrf.nn import RandomFeatures, StreamingRidge

Fit = tuple[float, str]  # the seconds of a fit, and how good it is
BATCH = 10_000
TITLES = {
    "1000-classes-of-16": "`FewShotClassifier`, 1,000 generated classes × 16",
    "1000-classes-of-17": "the same × 17, with inducing points",
    "16000-rows-of-kin40k": "`FewShotRegressor`, 16,000 rows of kin40k",
    "all-of-kin40k": "all 36,000 rows, by conjugate gradients",
    "all-of-protein": "all 41,157 rows of protein, likewise",
    "stream-of-one-million": "`StreamingRidge`, D = 1,024, one million rows",
    "stream-of-ten-million": "ten million rows",
    "shuffled-stream": "one million shuffled rows",
}


def cases(options: Options) -> Iterator[Case]:
    data = uci.folder_with(options, "many-rows", "kin40k", "protein")
    shrink = 100 if options.smoke else 1
    fits = {
        "1000-classes-of-16": partial(_many_classes, 1000 // shrink, 16),
        "1000-classes-of-17": partial(_many_classes, 1000 // shrink, 17),
        "16000-rows-of-kin40k": partial(_uci, data, "kin40k", 16_000 // shrink),
        "all-of-kin40k": partial(_uci, data, "kin40k", 36_000 // shrink),
        "all-of-protein": partial(_uci, data, "protein", 41_157 // shrink),
        "stream-of-one-million": partial(_stream, 10**6 // shrink),
        "stream-of-ten-million": partial(_stream, 10**7 // shrink),
        "shuffled-stream": partial(_shuffled_stream, 10**6 // shrink),
    }
    for name, fit in fits.items():
        set_up = partial(timing_only, {"fastvrf": partial(_in_new_process, fit)})
        yield Case(f"many-rows {name}", ["fastvrf"], set_up, measures_itself=True)


def _in_new_process(fit: Callable[[], Fit]) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, fit).result()


def _with_peak_memory(fit: Callable[[], Fit]) -> dict[str, Any]:
    """Make a fit, and return its figures with the peak memory of this whole process."""
    import resource  # which Windows lacks

    seconds, quality = fit()
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts in KiB
    return {"fit_seconds": seconds, "memory": peak, "quality": quality}


def _many_classes(classes: int, shots: int) -> Fit:
    """Classify generated embeddings, 1,024 wide."""
    from fastvrf.estimators import FewShotClassifier

    random = np.random.default_rng(0)
    means = random.normal(size=(classes, 1024)).astype("f")
    y = np.arange(classes).repeat(shots)
    x = means[y] + 4 * random.standard_normal((len(y), 1024), "f")
    query = means + 4 * random.standard_normal(means.shape, "f")
    model = FewShotClassifier()
    seconds = time_once(lambda: model.fit(x, y), "cpu")
    return seconds, f"accuracy {model.score(query, np.arange(classes)):.1%}"


def _uci(data: Path, name: str, rows: int) -> Fit:
    """Regress on split 0. The error is over the training targets' standard deviation."""
    from fastvrf.estimators import FewShotRegressor

    train, test = uci.first_split(data, name)
    train = train[:rows]
    model = FewShotRegressor()
    seconds = time_once(lambda: model.fit(train[:, :-1], train[:, -1]), "cpu")
    mean, std = model.predict(test[:, :-1], return_std=True)
    errors = mean - test[:, -1]
    rmse = np.sqrt(np.mean(errors**2)) / train[:, -1].std()
    covered = (abs(errors) < 1.96 * std).mean()
    return seconds, f"RMSE {rmse:.4f}; {covered:.1%} within 1.96 std"


def _batches(rows: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield points of width 16, and a noisy sine of two of their columns."""
    random = RandomTensors()
    for _ in range(rows // BATCH):
        noise, x = random.normal(BATCH, 17).split([1, 16], 1)
        yield x, x[:, :2].sum(1, keepdim=True).sin() + 0.1 * noise


def _update_with(model: StreamingRidge, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
    for x, y in batches:
        model.update(x, y)


def _stream(rows: int) -> Fit:
    """Stream rows as they are generated."""
    torch.manual_seed(0)
    model = StreamingRidge(RandomFeatures(16, 1024, lengthscale=4.0), 1e-3)
    seconds = time_once(lambda: _update_with(model, _batches(rows)), "cpu")
    return seconds, f"{model.count:,} rows"


def _shuffled_stream(rows: int) -> Fit:
    """Stream rows in another order, and compare the predictions with one fit's in float64."""
    torch.manual_seed(0)
    features = RandomFeatures(16, 1024, lengthscale=4.0)
    x, y = map(torch.cat, zip(*_batches(rows), strict=True))
    query = torch.randn(1000, 16)
    model = StreamingRidge(features, 1e-3)
    shuffled = ((x[some], y[some]) for some in torch.randperm(rows).split(BATCH))
    seconds = time_once(lambda: _update_with(model, shuffled), "cpu")
    streamed = model(query)
    single = fastvrf.rff_krr(x, y, query, features.omega, features.bias, 1e-3)
    features.double()
    truth = fastvrf.rff_krr(
        x.double(), y.double(), query.double(), features.omega, features.bias, 1e-3
    )
    return seconds, f"error {rms(streamed - truth):.2g}; `rff_fit`'s is {rms(single - truth):.2g}"


def tables(results: Results) -> list[str]:
    rows = [
        [TITLES[name], f"{row['fit_seconds']:.0f}", f"{row['memory'] / 2**20:,.0f}", row["quality"]]
        for name, found in by_case(results, "many-rows").items()
        for row in found.values()
    ]
    return [table("Seconds and peak memory", ["job", "seconds", "peak MiB", "result"], rows)]


PART = Part(cases, tables, cpu_only=True)
