import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from fastvrf.nn import GPHead, MetaVRFHead, RandomFeatures, RidgeHead

HEADS = {
    "ridge": lambda: RidgeHead(RandomFeatures(6, 32, lengthscale=3.0), logit_scale=10.0),
    "metavrf": lambda: MetaVRFHead(6, 32),
}


@pytest.fixture(params=HEADS)
def make(request):
    return HEADS[request.param]


def task(*tasks):
    return torch.randn(*tasks, 7, 6), torch.randn(*tasks, 7, 2), torch.randn(*tasks, 4, 6)


def test_the_ridge_head_is_ridge_regression_on_its_features():
    head = RidgeHead(RandomFeatures(6, 32), ridge=0.3, learn_ridge=False, logit_scale=2.0).double()
    x, y, query = (part.double() for part in task())
    theirs = Ridge(0.3, fit_intercept=False).fit(head.features(x), y).predict(head.features(query))
    torch.testing.assert_close(head(x, y, query), 2 * torch.from_numpy(theirs))
    assert [name for name, _ in head.named_parameters()] == ["log_scale"]
    assert repr(head).startswith("RidgeHead(\n  learn_ridge=False, logits=True\n  (features): ")


def test_a_ridge_head_learns_its_lengthscale():
    features = RandomFeatures(1, 512, lengthscale=0.3, learn_lengthscale=True)
    head = RidgeHead(features, ridge=0.01, learn_ridge=False)
    optimizer = torch.optim.Adam(head.parameters(), 0.1)
    for _ in range(60):
        x = 6 * torch.rand(8, 20, 1) - 3
        loss = F.mse_loss(head(x[:, :10], x[:, :10].sin(), x[:, 10:]), x[:, 10:].sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert 1 < head.features.lengthscale < 4
    assert loss < 0.05


def test_the_metavrf_head_tends_to_its_posteriors_covariance():
    head = MetaVRFHead(6, ridge=1.0, logit_scale=None).double().eval()
    head.redraw(2**16)
    nn.init.constant_(head.log_bandwidth, math.log(1.5))
    nn.init.normal_(head.posterior.output.bias)
    x, y, query = (part.double() for part in task())
    points = F.normalize(torch.cat([x, query]), dim=-1)
    mean, log_variance = head.posterior(points[:7].mean(0))
    lags = 1.5 * (points[:, None] - points[:7])
    gram = (-lags.square() @ log_variance.exp() / 2).exp() * (lags @ mean).cos()
    exact = gram[7:] @ torch.linalg.solve(gram[:7] + torch.eye(7), y)
    torch.testing.assert_close(head(x, y, query), exact, atol=0.02, rtol=0)


def test_padding_changes_nothing_whatever_it_holds(make):
    head, (x, y, query) = make().eval(), task(2)
    mask = torch.arange(7) < torch.tensor([[7], [4]])
    x[1, 4:], y[1, 4:] = torch.nan, torch.inf
    padded = head(x.requires_grad_(), y, query, mask)
    torch.testing.assert_close(padded[1], head(x[1, :4], y[1, :4], query[1]), atol=1e-3, rtol=0)
    padded.sum().backward()
    assert all(p.grad.isfinite().all() for p in [x, *head.parameters()] if p.grad is not None)


@pytest.mark.parametrize("tasks", [(), (3,), (2, 3), (0,)])
def test_tasks_may_have_any_shape(make, tasks):
    assert make()(*task(*tasks)).shape == (*tasks, 4, 2)


def test_the_state_dict_holds_everything(make):
    head, other, inputs = make(), make(), task(3)
    head(*inputs)  # moves the cell's state
    other.load_state_dict(head.state_dict())
    assert torch.equal(other.eval()(*inputs), head.eval()(*inputs))


def test_autocast_leaves_the_head_in_float32(make):
    head, (x, y, query) = make().eval(), task(3)
    x, query = x.bfloat16(), query.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        ours = head(x, y, query)
    torch.testing.assert_close(ours, head(x.float(), y, query.float()))


def test_a_failed_task_raises_in_evaluation_and_is_nan_in_training(make):
    head, (x, y, query) = make(), task(3)
    x[1, 0, 0] = torch.nan
    with pytest.raises(torch.linalg.LinAlgError, match="task 1"):
        copy.deepcopy(head).eval()(x, y, query)
    assert head(x, y, query).isnan().all((1, 2)).tolist() == [False, True, False]


def test_a_task_that_is_not_finite_leaves_the_cells_state_as_it_was():
    head, (x, y, query) = MetaVRFHead(6, 32), task(3)
    twin = copy.deepcopy(head)
    x[1, 0, 0] = torch.inf
    head(x, y, query)
    twin(x[::2], y[::2], query[::2])
    torch.testing.assert_close(head.state_dict(), twin.state_dict())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_the_metavrf_head_in_training_raises(reentrant):
    x, y, query = task(3)
    result = checkpoint(MetaVRFHead(6, 32), x.requires_grad_(), y, query, use_reentrant=reentrant)
    with pytest.raises(RuntimeError, match="checkpoint the backbone alone"):
        result.sum().backward()


def test_a_head_compiles_whole_in_training(make):
    head, inputs, mask = make(), task(2), torch.arange(7) < 5
    compiled = torch.compile(copy.deepcopy(head), fullgraph=True, backend="eager")
    results = []
    for module in (compiled, head):
        torch.manual_seed(0)
        results.append(module(*inputs, mask))
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)


@pytest.mark.parametrize("to", [torch.float16, torch.bfloat16, "meta"])
def test_a_head_can_be_moved(make, to):
    inputs = [part.to(to) for part in task(3)]
    result = make().to(to)(*inputs, torch.arange(7, device=inputs[0].device) < 5)
    assert result.shape == (3, 4, 2)
    assert result.is_meta or result.isfinite().all()


OTHER_BRANCHES = {
    "focus": lambda: MetaVRFHead(6, 32, focus=True, context="bilstm"),
    "attention": lambda: MetaVRFHead(6, "exact", prior="attention"),
    "targets": lambda: MetaVRFHead(6, 32, targets=2, logit_scale=None, prior="attention"),
    "matern": lambda: RidgeHead(RandomFeatures(6, 32, kind="matern", lengthscale=9.0)),
    "orthogonal": lambda: RidgeHead(RandomFeatures(6, 32, kind="orthogonal", lengthscale=3.0)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("build", (HEADS | OTHER_BRANCHES).values(), ids=HEADS | OTHER_BRANCHES)
def test_a_head_that_is_built_in_half_precision_answers_in_it(build, dtype):
    torch.set_default_dtype(dtype)
    try:
        head, (x, _, query), y = build().eval(), task(3), torch.eye(2)[torch.arange(7) % 2]
    finally:
        torch.set_default_dtype(torch.float32)
    assert {weight.dtype for weight in head.state_dict().values()} == {dtype}
    method = "forward_with_kl" if isinstance(head, MetaVRFHead) else "forward"
    ours = getattr(head, method)(x, y, query)
    wide = getattr(head.float(), method)(x.float(), y.float(), query.float())
    for result, expected in zip(ours, wide, strict=True):
        assert result.dtype == dtype
        assert (result - expected).norm() < 16 * torch.finfo(dtype).eps * expected.norm()


@pytest.mark.parametrize(("saved", "before"), [(4, 1), (1, 4)])
def test_the_number_of_samples_is_loaded_with_the_draws(saved, before):
    head, other, inputs = MetaVRFHead(6).eval(), MetaVRFHead(6).eval(), task(2)
    head.redraw(32 // saved, saved)
    with torch.inference_mode():
        other.redraw(32 // before, before)
    state = head.state_dict()
    other.load_state_dict(state)
    assert (other.bases, other.samples, list(state)) == (32 // saved, saved, [*head.state_dict()])
    assert torch.equal(other(*inputs), head(*inputs))
    assert torch.equal(torch.func.functional_call(other, state, inputs), head(*inputs))


def test_a_stored_state_dict_with_samples_predicts_as_it_did():
    state, inputs, expected = torch.load(Path(__file__).parent / "format-2" / "head.pt")
    head = MetaVRFHead(3, 8, layers=1, context="none").eval()
    head.load_state_dict(state)
    assert (head.bases, head.samples) == (4, 2)
    torch.testing.assert_close(head(*inputs), expected, atol=1e-4, rtol=1e-4)


def test_the_ridge_cannot_be_trained_below_its_floor(make):
    head = make()
    nn.init.constant_(head.log_ridge, -200.0)
    assert head.ridge.item() == pytest.approx(1e-4)


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_the_metavrf_head_works_on_features_of_any_scale(scale):
    centers = torch.randn(8, 5, 64)
    x, query = scale * (centers + 0.5 * torch.randn(2, 8, 5, 64))

    def accuracy(**options):
        logits = MetaVRFHead(64, **options).eval()(x, torch.eye(5), query)
        return logits.argmax(-1).eq(torch.arange(5)).float().mean()

    assert accuracy() == 1
    assert scale < 1 or accuracy(normalize=False) < 0.5


@pytest.mark.parametrize("hadamard", [False, True])
@pytest.mark.parametrize("resample", [False, True])
def test_draws_change_only_in_training_and_only_if_asked(resample, hadamard):
    head, inputs = MetaVRFHead(6, 32, resample=resample, hadamard=hadamard), task()
    twin = copy.deepcopy(head).eval()
    assert torch.allclose(head(*inputs), twin(*inputs), atol=1e-3) != resample
    for name in ("signs", "lengths") if hadamard else ("draws",):
        assert torch.equal(getattr(head, name), getattr(twin, name))


def test_the_metavrf_heads_gradients_are_right():
    head = MetaVRFHead(6, 8).double().eval()
    inputs = [part.double().requires_grad_() for part in task(2)]
    assert torch.autograd.gradcheck(head.forward_with_kl, inputs, fast_mode=True)


def test_bad_arguments_are_named():
    x, y, query = task()
    with pytest.raises(ValueError, match=r"^query has shape \[4, 5\] .* \[\.\.\., points, 6\]"):
        MetaVRFHead(6)(x, y, query[:, :5])
    with pytest.raises(ValueError, match=r"^mask is torch.float32"):
        MetaVRFHead(6)(x, y, query, torch.ones(7))
    with pytest.raises((TypeError, ValueError), match=r"^y "):
        MetaVRFHead(6)(x, y.long(), query)
    for name in ["bases", "layers", "ridge", "logit_scale"]:
        with pytest.raises(ValueError, match=f"^{name} is 0"):
            MetaVRFHead(6, **{name: 0})
    with pytest.raises(TypeError, match=r"^features is of type int"):
        RidgeHead(6)
    assert MetaVRFHead(np.int64(6), np.int64(8))(x, y, query).shape == (4, 2)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("x", np.ones((3, 7, 6)), "is of type ndarray"),
        ("x", torch.ones(3, 7, 6).double(), "is torch.float64 but the head is torch.float32"),
        ("query", torch.ones(3, 4, 6).long(), "is torch.int64"),
        ("query", torch.ones(3, 4, 6, device="meta"), "is on meta but the head is on cpu"),
        ("query", torch.ones(2, 4, 6), "has task dimensions"),
        ("mask", torch.ones(2, 7).bool(), "has task dimensions"),
        ("mask", [True] * 7, "is of type list"),
    ],
)
def test_the_metavrf_head_checks_its_inputs_before_its_networks_run(name, value, message):
    inputs = dict(zip(["x", "y", "query"], task(3), strict=True))
    with pytest.raises((TypeError, ValueError), match=f"^{name} {message}"):
        MetaVRFHead(6, 8).forward_with_kl(**inputs | {name: value})


@pytest.mark.parametrize(
    "make_head",
    [
        lambda: RidgeHead(RandomFeatures(6, 32)),
        lambda: MetaVRFHead(6, 32, context="none", logit_scale=10.0, focus=True),
        lambda: MetaVRFHead(6, "exact", context="none", logit_scale=None, targets=3),
        GPHead,
    ],
)
def test_a_weight_counts_as_that_many_rows(make_head):
    head, counts = make_head().double().eval(), torch.tensor([2, 0, 1, 3, 1, 1])
    x, y, query = (
        torch.randn(2, 6, 6).double(),
        torch.eye(3).repeat(2, 1).double(),
        torch.randn(4, 6),
    )
    repeated = head(x.repeat_interleave(counts, 1), y.repeat_interleave(counts, 0), query.double())
    x[:, 1] = torch.nan
    torch.testing.assert_close(head(x, y, query.double(), sample_weight=counts), repeated)
