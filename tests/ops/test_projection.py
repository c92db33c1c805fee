"""On a CPU, points far wider than their features are many are replaced by their phases."""

import pytest
import torch

from fastvrf import reference
from fastvrf.backends import BACKENDS
from fastvrf.engine import rewrites
from tests.ops.conftest import Target
from tests.ops.problems import (
    Sizes,
    assert_accurate,
    assert_same,
    evaluate,
    problem,
    ragged,
    weighted,
)

WIDE = Sizes((2, 3), n=7, m=9, d=500, D=4, C=2)
every_operator = pytest.mark.parametrize(
    "name", ["rff_features", "rff_gram", "rff_predict", "rff_fit", "rff_krr"]
)


@pytest.fixture
def widths(monkeypatch):
    """The width of the points in each pass on features. Calls cost nothing, so small ones pay."""
    backend = BACKENDS["cpu"]
    if reason := backend.unavailable():
        pytest.skip(reason)
    seen, run = set(), backend.run

    def record(job, tensors):
        if "omega" in tensors:
            seen.add(job.layout.sizes["d"])
        return run(job, tensors)

    monkeypatch.setattr(backend, "run", record)
    monkeypatch.setattr(rewrites, "CALL", 0)
    return seen


@every_operator
@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("activation", ["cos", "sincos", "relu"])
def test_it_gives_what_the_reference_gives(name, gaussian, activation, widths):
    tensors = problem(
        name, WIDE, torch.float64, gaussian=gaussian, cross=True, activation=activation
    )
    found = evaluate(name, tensors, backend="cpu", activation=activation)
    assert widths == {WIDE.D}
    assert_same(found, evaluate(name, tensors, reference, activation=activation))


@every_operator
def test_it_meets_the_accuracy_rule(name, widths):
    assert_accurate(name, Target("cpu"), lambda seed: problem(name, WIDE, cross=True, seed=seed))
    assert widths == {WIDE.D}


@pytest.mark.parametrize("name", ["rff_fit", "rff_krr"])
@pytest.mark.parametrize(("learned", "width"), [("bias", WIDE.D), ("std", WIDE.d)])
def test_padding_reaches_no_gradient(name, learned, width, widths):
    tensors = ragged(weighted(problem(name, WIDE, torch.float64)))
    wrt = ["x", "y", "sample_weight", learned]
    found = evaluate(name, tensors, wrt=wrt, backend="cpu")
    assert widths == {width}
    assert_same(found, evaluate(name, tensors, reference, wrt=wrt))


def test_phases_that_would_not_fit_are_not_stored(widths, monkeypatch):
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 17)
    tensors = problem("rff_predict", WIDE._replace(m=2000), gaussian=False)
    evaluate("rff_predict", tensors, wrt=[], backend="cpu")
    assert widths == {WIDE.d}
