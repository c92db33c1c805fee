"""Hypothesis cases over shapes, strides, broadcasting, dtypes, masks, threads and workspace."""

from typing import NamedTuple
from unittest import mock

import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from fastvrf.backends import BACKENDS
from fastvrf.engine.shapes import INPUTS
from tests.ops.problems import (
    NAMES,
    Sizes,
    assert_accurate,
    cotangent,
    problem,
    ragged,
    sliced,
    transposed,
)

BATCHES = [(), (1,), (2,), (2, 1), (3,), (2, 3), (5,), (9,), (17,)]
LAYOUTS = {"contiguous": torch.Tensor.contiguous, "transposed": transposed, "sliced": sliced}


class Case(NamedTuple):
    name: str
    sizes: Sizes
    dtype: torch.dtype
    gaussian: bool
    cross: bool
    masked: bool
    layouts: dict  # by input, and "grad" for the incoming gradients
    broadcast: dict  # by input: "own", or its first task dimension is "one", "absent" or "expanded"
    wrt: list
    threads: int
    workspace: int | None


def _size(largest):
    edges = [n + step for n in (8, 16, 32, 40, 48, 64, 128, 256) for step in (-1, 0, 1)]
    return st.integers(1, largest) | st.sampled_from([1, *(n for n in edges if n <= largest)])


@st.composite
def cases(draw, largest):
    name = draw(st.sampled_from(NAMES))
    tasks = draw(st.sampled_from(BATCHES if largest > 100 else BATCHES[:4]))
    n, m, d, bases, outputs = (draw(_size(largest // share)) for share in (2, 2, 1, 1, 4))
    if "mixture" in name:  # whose reference is n × m × Q × d for each task
        n, m, d = 1 + n // 2, 1 + m // 2, 1 + d // 3
    gaussian, cross, masked = (draw(st.booleans()) for _ in range(3))
    keys = list(problem(name, Sizes((), 1, 1, 1, 1, 1), gaussian=gaussian, cross=cross))
    fixed_draws = [key for key in keys if key not in ("omega", "bias")]
    sharing = st.sampled_from(["own", "own", "one", "absent", "expanded"])
    return Case(
        name,
        Sizes(tasks, n, m, d, bases, outputs, 1 + outputs % 3),
        draw(st.sampled_from([torch.float32, torch.float64])),
        gaussian,
        cross,
        masked and "y" in keys,
        {key: draw(st.sampled_from(list(LAYOUTS))) for key in [*keys, "mask", "grad"]},
        {key: draw(sharing) for key in keys if key != "y"},  # y keeps the batch as large as a mask
        draw(st.lists(st.sampled_from(keys), unique=True) | st.sampled_from([keys, fixed_draws])),
        draw(st.sampled_from([1, 2, 3, 8])),
        draw(st.sampled_from([None, None, 2, 1 << 18])),
    )


def _inputs(case, seed):
    tensors = problem(
        case.name, case.sizes, case.dtype, gaussian=case.gaussian, cross=case.cross, seed=seed
    )
    if case.masked:
        tensors = ragged(tensors, seed=seed) | {
            key: tensors[key] for key in tensors if case.broadcast.get(key, "own") != "own"
        }
    for key, tensor in tensors.items():
        tensor = LAYOUTS[case.layouts[key]](tensor)
        if tensor.dim() > len(INPUTS[key]):
            shared = {
                "one": tensor[:1],
                "absent": tensor[0],
                "expanded": tensor[:1].expand_as(tensor),
            }
            tensor = shared.get(case.broadcast.get(key), tensor)
        tensors[key] = tensor
    return tensors


def check(case, target):
    backend, before = BACKENDS[target.name], torch.get_num_threads()
    budget = case.workspace or backend.workspace
    torch.set_num_threads(1)  # for the reference: idle threads spin, and there may be few cores
    try:
        with (
            mock.patch.object(backend, "workspace", budget),
            mock.patch("torch.get_num_threads", return_value=case.threads),
        ):
            assert_accurate(
                case.name,
                target,
                lambda seed: _inputs(case, seed),
                wrt=case.wrt,
                cotangent=lambda output: LAYOUTS[case.layouts["grad"]](cotangent(output)),
            )
    finally:
        torch.set_num_threads(before)


def run(target, count, largest, start=0):
    """Checks ``count`` cases, always the same ones for one ``start``."""

    @seed(start)
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(cases(largest))
    def each(case):
        check(case, target)

    each()
