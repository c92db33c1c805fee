"""The gradient of the log marginal likelihood, whose inverse comes a panel at a time on a CPU."""

import pytest
import torch

import fastvrf
from fastvrf.covariances import Matern
from fastvrf.ops.exact import density
from tests.ops.problems import ragged, weighted


def gradients(tensors, backend, device="cpu"):
    given = {name: tensor.to(device, copy=True) for name, tensor in tensors.items()}
    leaves = [tensor.requires_grad_() for tensor in given.values() if tensor.is_floating_point()]
    found = fastvrf.gp_log_marginal(Matern(0.7), **given, backend=backend)
    return [slope.cpu() for slope in torch.autograd.grad(found.sum(), leaves)]


@pytest.mark.parametrize(
    "n",
    [
        12,  # whole panels
        13,  # the last has one column
        70,  # so many that they are widened
    ],
)
@pytest.mark.parametrize(
    "rows", [dict, ragged, lambda t: weighted(ragged(t))], ids=["all", "masked", "weighted"]
)
def test_panels_give_the_references_gradients(native, n, rows, threads, monkeypatch):
    monkeypatch.setattr(density, "PANEL_COLUMNS", 4)
    threads(1)
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, 3, n, 2, generator=generator, dtype=torch.float64)
    tensors = rows({"x": x, "y": y, "noise_variance": x.new_tensor([0.1, 0.5, 2.0])})
    found = gradients(tensors, native.name, native.device)
    torch.testing.assert_close(found, gradients(tensors, "reference"))
