"""What the tests of the GPU's self-test share: faults to plant, and what a user then sees."""

import contextlib
import warnings

import torch

import fastvrf
from fastvrf._triton.launch import TritonLaunch
from fastvrf.backends.cuda.self_test import small_problems
from tests.ops.problems import Sizes, evaluate

CPU = torch.device("cpu")
SIZES = Sizes(n=5, m=4, d=20, D=24)
USUAL_SIZES = small_problems.SIZES


def plant(monkeypatch, fault, kind=TritonLaunch):
    """Calls ``fault`` after every launch of this kind that is not a replay."""
    real = kind.run
    monkeypatch.setattr(kind, "run", lambda launch: (real(launch), fault(launch)))


def slightly_off(launch):
    if launch.result.dtype == torch.float32:
        launch.result.mul_(1 + 2**-11)  # as TF32 would err


def refuse(launch):
    raise OSError("ptxas died")


@contextlib.contextmanager
def warns(count, match=""):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught if "torch backend" in str(each.message)]
    assert len(messages) == count, messages
    assert all(match in message for message in messages)


def assert_right(name, tensors, **options):
    expected = evaluate(name, tensors, fastvrf.reference, **options)
    torch.testing.assert_close(evaluate(name, tensors, **options), expected, rtol=1e-4, atol=2e-5)
