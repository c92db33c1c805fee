"""A signal handler runs during a long call of the CPU kernels, and its exception ends the call."""

import signal

import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF, SpectralMixture
from fastvrf.engine import shapes
from fastvrf.engine.operator import OPERATORS
from fastvrf.engine.options import Options
from fastvrf.engine.passes import Pass

pytestmark = pytest.mark.usefixtures("cpu")


def prediction(m):
    """Seconds of work in a few megabytes. The longer is past the single call's workspace."""
    bases = 2**35 // m
    tensors = {"query": torch.randn(m, 1), "weights": torch.randn(bases, 1)}
    return tensors | {"omega": torch.randn(bases, 1), "bias": torch.randn(bases)}


def forward(m):
    tensors = prediction(m)
    return lambda: fastvrf.rff_predict(**tensors)


def backward():
    tensors = prediction(2**17)
    layout = shapes.with_shapes(shapes.check(tensors))
    tensors["predictions.grad"] = torch.randn(2**17, 1)
    job = Pass(OPERATORS["rff_predict"], Options(), layout, ("query",), backward=True)
    return lambda: BACKENDS["cpu"].run(job, tensors)


def mixture():
    covariance = SpectralMixture(torch.ones(256), torch.rand(256, 64), torch.zeros(256, 64))
    return lambda: fastvrf.gram(covariance, torch.rand(1500, 64) / 100)


def matmul():
    x = torch.randn(2**17, 1)
    return lambda: fastvrf.gram_matmul(RBF(1.0), x, x)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "make",
    [lambda: forward(2**17), lambda: forward(2**20), backward, mixture, matmul],
    ids=["one call", "a sweep", "backward", "an exact gram", "a product with one"],
)
def test_ctrl_c(make, count, threads):
    """Signals that wait for a call to return are handled as one, so no clock is needed."""
    threads(count)
    work, places = make(), []

    def handler(_, frame):
        places.append((frame.f_code, frame.f_lasti))
        if places[-3:] == 3 * places[-1:]:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    before = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    x, omega, bias = torch.randn(3000, 8), torch.randn(1024, 8), torch.randn(1024)
    expected = fastvrf.reference.rff_features(x, omega, bias)
    torch.testing.assert_close(fastvrf.rff_features(x, omega, bias), expected)
