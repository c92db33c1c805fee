"""``StreamingRidge`` at the 10,000 features of class-incremental methods, against plain PyTorch."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import Row, against_target, by_case, ratio, table, times_as_fast
from fastvrf.diagnostics.answers import require_close
from fastvrf.diagnostics.problems import RandomTensors
from fastvrf.diagnostics.timer import Call
from fastvrf.engine.options import Options as Solving
from fastvrf.nn import RandomFeatures, StreamingRidge
from fastvrf.ops.path import solve_path

FEATURES = 10_000
WIDTH = 768
CLASSES = 100
STAGE_ROWS = 300
RIDGES = torch.logspace(-8, 8, 17, dtype=torch.float64)
DTYPES = {"float64": torch.float64, "float32": torch.float32}  # of the rivals, by their names


class Job(NamedTuple):
    """A row of the table."""

    title: str
    rows: int  # that the model has seen before
    target: float
    solves: int = 1  # that a rival needs, of which one is timed


JOBS = {
    "stage": Job("300 more rows, and a prediction", 3000, 3),
    "ridges-few-rows": Job("choosing among 17 ridges, n = 3,000", 3000, 10, len(RIDGES)),
    "ridges-many-rows": Job("the same, n = 12,000", 12_000, 10, len(RIDGES)),
}


def cases(options: Options) -> Iterator[Case]:
    for name, job in JOBS.items():
        is_choice = job.solves > 1
        set_up = partial(_choice if is_choice else _stage, job, 50 if options.smoke else 1)
        yield Case(f"large-stream {name}", ["fastvrf", *DTYPES], set_up, measures_itself=is_choice)


def _stream(job: Job, shrink: int) -> tuple[StreamingRidge, Tensor, Tensor]:
    """Return a model that has seen the job's rows of generated classes, and a stage of others."""
    random = RandomTensors()
    seen = job.rows // shrink
    labels = torch.arange(seen + STAGE_ROWS) % CLASSES
    x = 0.2 * random.points(CLASSES, WIDTH)[labels] + random.points(len(labels), WIDTH)
    y = F.one_hot(labels, CLASSES).float()
    model = StreamingRidge(RandomFeatures(WIDTH, FEATURES // shrink, activation="relu"))
    model.update(x[:seen], y[:seen])
    return model, x[seen:], y[seen:]


def _plain_sums(model: StreamingRidge, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return copies of the model's ZᵀZ + ridge I, with both triangles, and ZᵀY."""
    system = model.own.moments.tril().to(dtype)
    system += system.tril(-1).T
    system.diagonal().add_(model.ridge)
    return system, model.own.targets.to(dtype, copy=True)


def _stage(job: Job, shrink: int) -> Prepare:
    """Add the same rows at each call, and predict at 100 of them."""
    model, x, y = _stream(job, shrink)
    query = x[:100]
    model(query)

    def ours() -> Tensor:
        model.update(x, y)
        return model(query)

    def plain(system: Tensor, targets: Tensor) -> Tensor:
        z = model.features(x).to(system.dtype)
        system.addmm_(z.T, z)
        targets.addmm_(z.T, y.to(system.dtype))
        weights = torch.cholesky_solve(targets, torch.linalg.cholesky(system))
        return model.features(query) @ weights.float()

    runs: dict[str, Call] = {
        name: partial(plain, *_plain_sums(model, dtype)) for name, dtype in DTYPES.items()
    }
    truth = runs["float64"]()
    runs["fastvrf"] = ours

    def prepare(contender: str) -> Prepared:
        if contender != "float64":
            require_close([runs[contender]()], [truth], 1e-5 if contender == "fastvrf" else 1e-3)
        return Prepared(runs[contender])

    return prepare


def _choice(job: Job, shrink: int) -> Prepare:
    """Choose a ridge. A rival solves at one, by LU, and is spared the scoring."""
    model, _, _ = _stream(job, shrink)

    def ours() -> dict[str, Any]:
        return {"ridge": model.choose_ridge(RIDGES)}

    def one_solve(system: Tensor, targets: Tensor) -> dict[str, Any]:
        torch.linalg.solve(system, targets)
        return {}

    def prepare(contender: str) -> Prepared:
        if contender == "fastvrf":
            ours()
            _require_best_of_its_neighbors(model)
            return Prepared(ours)
        system, targets = _plain_sums(model, DTYPES[contender])
        require_close([system @ torch.linalg.solve(system, targets)], [targets])
        return Prepared(partial(one_solve, system, targets))

    return prepare


def _require_best_of_its_neighbors(model: StreamingRidge) -> None:
    """Score the model's ridge and the next on each side, by a Cholesky factor for each."""
    sums = model.own
    ridges = model.ridge * RIDGES.new_tensor([1, 0.1, 10])
    weights, inverse_diagonal = solve_path(sums.moments, sums.targets, ridges, {}, Solving())
    explained = (weights * (sums.targets + ridges[:, None, None] * weights)).sum((1, 2))
    spare_rows = sums.count - (1 - ridges[:, None] * inverse_diagonal).sum(1)
    scores = (sums.squares - explained) / spare_rows.square()
    assert scores[0] <= (1 + 1e-6) * scores.min()


def _speed_up(job: Job, found: dict[str, Row], rival: str) -> float | None:
    over_one_solve = ratio(found, rival)
    return None if over_one_solve is None else job.solves * over_one_solve


def tables(results: Results) -> list[str]:
    def seconds(row: Row | None, calls: int = 1) -> str:
        return f"{calls * row['seconds']:.3g}" if row else ""

    rows = []
    for name, found in by_case(results, "large-stream").items():
        job = JOBS[name]
        cells = [job.title, seconds(found.get("fastvrf"))]
        for rival in DTYPES:
            cells.append(seconds(found.get(rival), job.solves))
            cells.append(times_as_fast(_speed_up(job, found, rival)))
        rows.append(cells)
    head = ["job", "fastvrf", "plain, float64", "speed-up", "plain, float32", "speed-up"]
    return [table("Seconds at 10,000 features", head, rows)]


def targets(results: Results) -> Iterator[Target]:
    for name, found in by_case(results, "large-stream").items():
        job = JOBS[name]
        for rival in DTYPES:
            if speed_up := _speed_up(job, found, rival):
                yield f"a stream's {name}, over {rival}", against_target(speed_up, job.target)


PART = Part(cases, tables, targets, cpu_only=True)
