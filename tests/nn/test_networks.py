import copy

import torch
from torch.distributions import Normal

from fastvrf.nn import MetaVRFHead
from fastvrf.nn.metavrf.context import BidirectionalLSTM, ContextCell
from fastvrf.nn.metavrf.posterior import Gaussian, kl_divergence


def equation_13(cell, e, c):
    from_e, biases = cell.from_input.weight.chunk(3), cell.from_input.bias.chunk(3)
    w_f, w_i = (torch.cat(w, 1) for w in zip(from_e, cell.from_state.weight.chunk(2), strict=False))
    f = torch.sigmoid(w_f @ torch.cat([e, c]) + biases[0])
    i = torch.sigmoid(w_i @ torch.cat([e, c]) + biases[1])
    return 2 * torch.tanh((f * c + i * torch.tanh(from_e[2] @ e + biases[2])) / 2)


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


def without_bounds(state):
    """As 0.1.0 stored it."""
    return {name: x for name, x in state.items() if not name.endswith("_bound")}


def test_a_cell_that_never_forgets_stays_bounded_unless_it_was_stored_unbounded():
    head = MetaVRFHead(5, 4)
    cell = head.posterior.cell
    torch.nn.init.constant_(cell.from_input.bias, 1e3)
    state = copy.deepcopy(head.state_dict())
    head.load_state_dict(without_bounds(state))
    assert cell(torch.zeros(50, 5)).max() == 50
    assert head.state_dict().keys() == without_bounds(state).keys()
    head.load_state_dict(state)
    assert 1 < cell(torch.zeros(50, 5)).max() < 2


def test_a_prior_that_strays_is_bounded_and_can_come_back():
    head, points = MetaVRFHead(3, 4), torch.randn(2, 3)
    torch.nn.init.constant_(bias := head.prior.output[-1].bias, -12.0)
    head.load_state_dict(dict(head.named_parameters()), strict=False)
    log_variance = head.prior(points[:1], points).log_variance
    assert (log_variance > -4).all()
    assert (torch.autograd.grad(log_variance.sum(), bias)[0][3:] > 0).all()
    head.load_state_dict(without_bounds(head.state_dict()))
    assert (head.prior(points[:1], points).log_variance == -10).all()


def test_the_bidirectional_context_is_torchs_lstm_without_calling_it():
    context = BidirectionalLSTM(5).double()
    oracle, context.lstm.forward = copy.deepcopy(context.lstm), None
    state = context.state.clone().unbind()
    for batch in torch.randn(2, 4, 5, dtype=torch.float64):
        expected, state = oracle(batch[:, None], state)
        torch.testing.assert_close(context(batch), expected[:, 0])
    alone = torch.cat([oracle(task[None, None], state)[0][0] for task in batch])
    torch.testing.assert_close(context.eval()(batch), alone)
    assert torch.autograd.gradgradcheck(context, batch.requires_grad_(), fast_mode=True)


def test_the_kl_is_the_true_one():
    q, p = Gaussian(*torch.randn(2, 3, 5)), Gaussian(*torch.randn(2, 3, 5))
    normals = [Normal(g.mean, (g.log_variance / 2).exp()) for g in (q, p)]
    torch.testing.assert_close(
        kl_divergence(q, p), torch.distributions.kl_divergence(*normals).sum(-1)
    )
