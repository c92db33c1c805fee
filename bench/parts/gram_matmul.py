"""A Matérn gram times a matrix, against the other ways that never store the gram."""

import importlib.util
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import fastvrf
from bench.harness import blas
from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import (
    against_target,
    by_case,
    mebibytes,
    memory_against_limit,
    milliseconds,
    ratio,
    table,
    times_as_fast,
)
from fastvrf import reference
from fastvrf.covariances import Matern
from fastvrf.diagnostics.answers import require_accurate, require_close
from fastvrf.diagnostics.problems import RandomTensors

CHECKED_ROWS = 256  # about so many of each answer, since the reference holds their gram
OUR_TILES, TORCH, NUMPY, KEOPS = "tiles of `gram`", "tiles in PyTorch", "tiles in NumPy", "KeOps"


class Job(NamedTuple):
    """The sizes of a product with the gram of n points, and what is asked of it."""

    n: int
    d: int
    C: int
    rivals: tuple[str, ...]
    speed_ups: Mapping[str, float]  # the targets, by rival
    most_mebibytes: int | None = None


JOBS = {
    "narrow": Job(
        36_000, 8, 1, (OUR_TILES, TORCH, NUMPY, KEOPS), {OUR_TILES: 1.5, TORCH: 5, KEOPS: 20}, 64
    ),
    # KeOps takes no matrix product, and would need minutes.
    "wide": Job(12_000, 256, 100, (OUR_TILES, TORCH, NUMPY), {NUMPY: 1.5}),
}


def cases(options: Options) -> Iterator[Case]:
    blas.require_own_kernel(options)
    has_keops = importlib.util.find_spec("pykeops") is not None
    for name, job in JOBS.items():
        rivals = [rival for rival in job.rivals if rival != KEOPS or has_keops]
        set_up = partial(_set_up, job._replace(n=300) if options.smoke else job)
        yield Case(f"gram-matmul {name}", ["fastvrf", *rivals], set_up, most_turns=3)


def _set_up(job: Job) -> Prepare:
    from bench.rivals import kernel_products

    rivals = {
        OUR_TILES: kernel_products.our_tiles,
        TORCH: kernel_products.torch_tiles,
        NUMPY: kernel_products.numpy_tiles,
        KEOPS: kernel_products.keops,
    }
    random = RandomTensors()
    covariance = Matern(1.0)
    x = random.points(job.n, job.d)
    values = random.normal(job.n, job.C)
    rows = slice(None, None, job.n // CHECKED_ROWS)
    plain = reference.gram_matmul(covariance, x[rows], values, x)
    truth = reference.gram_matmul(covariance, x[rows].double(), values.double(), x.double())

    def prepare(contender: str) -> Prepared:
        if contender == "fastvrf":
            run = partial(fastvrf.gram_matmul, covariance, x, values, backend="cpu")
            require_accurate([run()[rows]], [plain], [truth])
        else:
            run = rivals[contender](x, values)
            require_close([run()[rows]], [truth])
        return Prepared(run, {"blas": blas.describe()} if contender == NUMPY else {})

    return prepare


def tables(results: Results) -> list[str]:
    rows = []
    for name, found in by_case(results, "gram-matmul").items():
        job = JOBS[name]
        sizes = f"n = {job.n:,}, d = {job.d}, C = {job.C}"
        for contender, row in found.items():
            speed_up = "" if contender == "fastvrf" else times_as_fast(ratio(found, contender))
            rows.append([sizes, contender, milliseconds(row), mebibytes(row), speed_up])
    head = ["sizes", "by", "ms", "peak MiB", "fastvrf's speed-up"]
    return [table("A Matérn Gram matrix times a matrix", head, rows)]


def targets(results: Results) -> Iterator[Target]:
    for name, found in by_case(results, "gram-matmul").items():
        job = JOBS[name]
        for rival, target in job.speed_ups.items():
            if speed_up := ratio(found, rival):
                yield f"{name} `gram_matmul`, over {rival}", against_target(speed_up, target)
        if job.most_mebibytes and "fastvrf" in found:
            memory = memory_against_limit(found["fastvrf"], job.most_mebibytes)
            yield f"{name} `gram_matmul`'s memory", memory


PART = Part(cases, tables, targets, cpu_only=True)
