import pytest
import torch

from fastvrf.training.optimizers import Muon, build_optimizers, orthogonalized
from tests.training.configs import build_model, recipe


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("shape", [(8, 30), (30, 8), (16, 16), (1, 9)])
def test_the_singular_vectors_stay_and_the_values_come_near_1(shape, scale):
    torch.manual_seed(0)
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = scale * torch.logspace(0, -2, min(shape))
    core = u.mT @ orthogonalized(u * values @ v) @ v.mT
    torch.testing.assert_close(core, core.diagonal().diag(), atol=1e-3, rtol=0)
    assert 0.65 < core.diagonal().min() <= core.diagonal().max() < 1.25


def test_a_zero_gradient_gives_a_zero_update():
    assert not orthogonalized(torch.zeros(3, 4)).any()


def test_filters_move_as_torchs_muon_moves_their_matrix():
    torch.manual_seed(0)
    start = torch.randn(6, 2, 3, 3).to(memory_format=torch.channels_last)
    filters, matrix = start.clone().requires_grad_(), start.flatten(1).requires_grad_()
    settings = {"lr": 0.1, "weight_decay": 0.2}
    ours = Muon([{"params": [filters]} | settings])
    theirs = torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings)
    for gradient in torch.randn(4, *start.shape):
        filters.grad, matrix.grad = gradient.clone(), gradient.flatten(1).clone()
        ours.step()
        theirs.step()
    moved = (matrix - start.flatten(1)).norm()
    assert (filters.flatten(1) - matrix).norm() < 0.02 * moved  # theirs works in bfloat16


def test_muon_takes_the_backbones_filters_and_adamw_the_rest():
    config = recipe("omniglot", optimizer="muon")
    model = build_model(config)
    owned = {
        type(optimizer): {weight for group in optimizer.param_groups for weight in group["params"]}
        for optimizer in build_optimizers(
            model, config.training, torch.device("cpu"), capturable=False
        )
    }
    filters = {weight for weight in model.backbone.parameters() if weight.ndim > 1}
    assert owned == {Muon: filters, torch.optim.AdamW: set(model.parameters()) - filters}
