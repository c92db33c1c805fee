import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.nn import functional as F

from fastvrf.nn.backbones import conv4_256, mlp
from fastvrf.nn.context import ContextCell
from fastvrf.nn.inference import Gaussian, kl_divergence


def equation_13(cell, e, c):
    from_e, biases = cell.from_input.weight.chunk(3), cell.from_input.bias.chunk(3)
    w_f, w_i = (torch.cat(w, 1) for w in zip(from_e, cell.from_state.weight.chunk(2), strict=False))
    f = torch.sigmoid(w_f @ torch.cat([e, c]) + biases[0])
    i = torch.sigmoid(w_i @ torch.cat([e, c]) + biases[1])
    return f * c + i * torch.tanh(from_e[2] @ e + biases[2])


def test_in_training_the_cell_runs_over_tasks_and_carries_its_state_detached():
    cell, state = ContextCell(5), torch.zeros(5)
    for batch in torch.randn(2, 4, 5):
        ours = cell(batch)
        theirs = torch.stack([state := equation_13(cell, e, state) for e in batch])
        torch.testing.assert_close(ours, theirs)
        gradients = [torch.autograd.grad(s.sum(), list(cell.parameters())) for s in (ours, theirs)]
        torch.testing.assert_close(*gradients)
        state = state.detach()


def test_in_evaluation_every_task_starts_from_the_saved_state():
    cell, batch = ContextCell(5), torch.randn(4, 5)
    state = cell(batch)[-1].detach()
    expected = torch.stack([equation_13(cell, e, state) for e in batch])
    torch.testing.assert_close(cell.eval()(batch), expected)
    assert torch.equal(cell.state, state)


def test_the_kl_is_the_true_one():
    q, p = Gaussian(*torch.randn(2, 3, 5)), Gaussian(*torch.randn(2, 3, 5))
    normals = [Normal(g.mean, (g.log_variance / 2).exp()) for g in (q, p)]
    torch.testing.assert_close(
        kl_divergence(q, p), torch.distributions.kl_divergence(*normals).sum(-1)
    )


@pytest.mark.parametrize(
    ("build", "shape", "width"),
    [(mlp, (1,), 40), (conv4_256, (1, 28, 28), 256), (conv4_256, (3, 32, 32), 256)],
)
def test_backbones_have_the_papers_widths(build, shape, width):
    backbone = build(shape, 0.1)
    assert backbone(torch.rand(3, *shape)).shape == (3, width) == (3, backbone.width)


def test_but_for_batch_norm_conv4_is_table_5():
    backbone, x = conv4_256((1, 28, 28), 0.0), torch.rand(3, 1, 28, 28)
    expected = x
    for block in list(backbone)[:4]:
        block[2] = nn.Identity()
        expected = F.conv2d(expected, block[0].weight, padding=1).relu()
        expected = F.max_pool2d(F.pad(expected, [0, expected.shape[-1] % 2] * 2), 2)
    torch.testing.assert_close(backbone(x), expected.flatten(1))
    assert backbone[0](x).is_contiguous(memory_format=torch.channels_last)
