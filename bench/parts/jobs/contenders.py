"""Who is timed in a job, and the check of each one's answer."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from bench.harness import machine
from bench.rivals import libraries
from bench.rivals.tuned import Arithmetic, Tuned, tf32
from bench.workloads import PER_TASK
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.answers import Answer, relative_error, require_accurate, require_close
from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.problems import Cell, in_float64, job_inputs

_CHECKED_TASKS, _CHECKED_QUERIES = 16, 1500
# The relative error of a rival that solves the same job. In fewer bits, it must only beat zeros.
_RIVAL_ERROR = {"full": 1e-3, "fast": 1.0}


class Contender(NamedTuple):
    """Ours or a rival. It is compared with those of its own precision and way of launching."""

    name: str
    call: Callable[["Problem"], Run]
    precision: str = "full"
    graph: bool = False  # it is replayed as a CUDA graph
    tf32: bool = False  # it is made and called inside ``tf32(True)``
    bfloat16: bool = False
    on_blas: bool = False  # its products are NumPy's
    slow_to_start: bool = False

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("fastvrf")

    def declines(self, cell: Cell, device: str) -> str | None:
        """Return why it cannot do this cell, or None if it can."""
        if (self.graph or self.tf32) and device != "cuda":
            return "it needs a GPU"
        if self.precision == "fast" and cell.job == "solve":
            return "solves are always in full precision"
        if self.on_blas and device != "cpu":
            return "it needs a CPU"
        if self.name == "scikit-learn" and cell.job == "train":
            return "it has no gradients"
        if self.graph and not self.is_ours and _solves_by_magma(cell):
            return "torch may solve these with MAGMA, which a CUDA graph cannot capture"
        return None


def _solves_by_magma(cell: Cell) -> bool:
    """Say whether torch may solve a cell's systems with MAGMA.

    A capture that fails can spoil the rest of the process, so this is not found by trying.
    """
    return cell.job != "gram" and cell.workload.tasks > 8 and cell.workload.n > 512


class Problem:
    """A cell's inputs, and the answers that its contenders are held to.

    Args:
        compiler: the backend of ``torch.compile``.
    """

    def __init__(self, cell: Cell, device: str, compiler: str = "inductor") -> None:
        self.job = cell.job
        self.inputs = job_inputs(cell, device)
        self.tuned = Tuned(self.job, self.inputs, compiler)

    def checked(self, contender: Contender) -> tuple[Run, float | None]:
        """Return the contender's call, and the largest relative error among its results.

        Ours must keep to the bound of its precision, and a rival must solve the same job.
        """
        singles, doubles = self._answers
        run = contender.call(self)
        if contender.graph:
            run = machine.as_graph(run)
        if contender.name == "GPyTorch":  # its features are others
            return run, None
        answers = [
            answer[: len(truth), : truth.shape[1]]
            for answer, truth in zip(run(), doubles, strict=True)
        ]
        if contender.is_ours:
            require_accurate(answers, singles, doubles, contender.precision)
        else:
            require_close(answers, doubles, _RIVAL_ERROR[contender.precision])
        return run, max(map(relative_error, answers, doubles))

    @cached_property
    def _answers(self) -> tuple[Answer, Answer]:
        """Plain torch's answers in float32 and in float64, on the first tasks and queries."""
        first = {
            name: tensor[:_CHECKED_TASKS] if name in PER_TASK else tensor
            for name, tensor in self.inputs.items()
        }
        if self.job == "predict":
            first["query"] = first["query"][:, :_CHECKED_QUERIES]
        with tf32(False):
            return jobs.plain(self.job, first)(), jobs.plain(self.job, in_float64(first))()


def _ours(precision: str, graph: bool = False) -> Contender:
    name = "fastvrf" if precision == "full" else f"fastvrf {precision}"
    return Contender(
        f"{name} graph" if graph else name,
        lambda problem: jobs.ours(problem.job, problem.inputs, precision=precision),
        precision,
        graph,
    )


def _compiled(arithmetic: Arithmetic, graph: bool = False) -> Contender:
    name = "compiled" if arithmetic == "float32" else f"compiled {arithmetic}"
    return Contender(
        f"{name} graph" if graph else name,
        lambda problem: problem.tuned.compiled(arithmetic, capturable=graph),
        precision="full" if arithmetic == "float32" else "fast",
        graph=graph,
        tf32=arithmetic == "TF32",
        bfloat16=arithmetic == "bfloat16",
        slow_to_start=True,
    )


def _numpy(problem: Problem) -> Run:
    from bench.rivals import numpy_tuned

    return numpy_tuned.fastest(problem.job, problem.inputs)


_CONTENDERS = [
    _ours("full"),
    Contender("fastvrf torch", lambda p: jobs.ours(p.job, p.inputs, backend="torch")),
    Contender("plain", lambda p: jobs.plain(p.job, p.inputs)),
    Contender("tuned", lambda p: p.tuned.eager()),
    _compiled("float32"),
    Contender("NumPy", _numpy, on_blas=True),
    Contender("GPyTorch", lambda p: libraries.gpytorch(p.job, p.inputs), slow_to_start=True),
    Contender(
        "scikit-learn",
        lambda p: libraries.scikit_learn(p.job, p.inputs),
        on_blas=True,
        slow_to_start=True,
    ),
    _ours("full", graph=True),
    Contender("tuned graph", lambda p: p.tuned.eager(capturable=True), graph=True),
    _compiled("float32", graph=True),
    _ours("fast"),
    _compiled("TF32"),
    _compiled("bfloat16"),
    _ours("fast", graph=True),
    _compiled("TF32", graph=True),
    _compiled("bfloat16", graph=True),
]
CONTENDERS = {contender.name: contender for contender in _CONTENDERS}


def counterpart(rival: Contender, precision: str) -> str:
    """Name our call, in this precision, that is launched as the rival is."""
    return _ours(precision, rival.graph).name
