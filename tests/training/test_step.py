import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastvrf.data.datasets import DATASETS
from fastvrf.training.step import CudaGraph, Step
from tests.training.configs import build_model, recipe

HOST_READS = {"_local_scalar_dense", "nonzero", "is_nonzero", "equal", "_linalg_check_errors"}

RECIPES = [("sine", "adamw"), ("sine", "muon"), ("omniglot", "muon")]  # filters, and batch norm


class HostGraph(TorchDispatchMode):
    """A CUDA graph's rules on the CPU: replay runs no Python, and reuses the recorded tensors."""

    def __init__(self, work):
        super().__init__()
        self.work, self.calls, self.recorded = work, 0, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op.overloadpacket.__name__ not in HOST_READS
        result = op(*args, **(kwargs or {}))
        if op.namespace == "aten" and not op.is_view:
            self.recorded.append((op, args, kwargs or {}, result))
        return result

    def __call__(self):
        self.calls += 1
        if self.calls == 1:
            self.work()
        elif self.calls == 2:
            with self:
                self.work()
        else:
            self.replay()

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, result in self.recorded:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if old is not new:
                    old.copy_(new)


@pytest.fixture
def no_host_reads(monkeypatch):
    """Formulas that look at their values on a CPU take the route that they take on a GPU."""
    monkeypatch.setattr("fastvrf._torch_compat.may_wait_for", lambda tensor: False)


def setting(dataset, data, device="cpu", backend=None, **options):
    way = 3 if DATASETS[dataset].has_classes else 1
    options = {"bases": 32, "context": "cell"} | options
    config = recipe(dataset, way=way, queries=1, batch_size=2, **options)
    torch.manual_seed(0)
    model = build_model(config, backend).to(device)
    return model, config, DATASETS[dataset].load(data, "train", torch.device(device))


def trained(model, config, tasks, wrap=None):
    """Weights and losses after six steps, whose episodes and rates all differ."""
    torch.manual_seed(1)
    step, losses = Step(copy.deepcopy(model), config.training, wrap), []
    for index in range(6):
        step(
            tasks.sample(config.training.shape, 0, range(2 * index, 2 * index + 2)),
            1e-4 * (index + 1),
        )
        losses.append(step.mean_losses())
    return step.model.state_dict(), losses


@pytest.mark.usefixtures("no_host_reads")
@pytest.mark.parametrize(("dataset", "optimizer"), RECIPES)
def test_a_recorded_step_replays_with_new_episodes_rates_and_draws(dataset, optimizer, data):
    # Native calls would go unrecorded.
    arguments = setting(dataset, data, backend="reference", optimizer=optimizer)
    torch.testing.assert_close(trained(*arguments, HostGraph), trained(*arguments))


@pytest.mark.usefixtures("no_host_reads")
@pytest.mark.parametrize("option", ["focus", "prototypes"])
def test_a_recorded_step_replays_in_the_exact_limit(option, data):
    arguments = setting("omniglot", data, backend="reference", bases="exact", **{option: True})
    torch.testing.assert_close(trained(*arguments, HostGraph), trained(*arguments))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(("dataset", "optimizer"), RECIPES)
def test_a_cuda_graph_trains_as_eager_steps_do(dataset, optimizer, data, bf16):
    arguments = setting(dataset, data, "cuda", resample=False, bf16=bf16, optimizer=optimizer)
    ours, theirs = trained(*arguments, CudaGraph), trained(*arguments)
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0.05)


@pytest.mark.parametrize("clip", [0.0, 0.1])
def test_a_step_is_one_of_adamw_at_the_given_rate(clip):
    options = {"optimizer": "adamw", "resample": False, "weight_decay": 0.0, "clip": clip}
    model, config, tasks = setting("sine", None, **options)
    ours, _ = trained(model, config, tasks)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.0)
    for index in range(6):
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = 1e-4 * (index + 1)
        episode = tasks.sample(config.training.shape, 0, range(2 * index, 2 * index + 2))
        sum(model(episode).losses.values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip or torch.inf)
        optimizer.step()
    torch.testing.assert_close(ours, model.state_dict(), atol=5e-5, rtol=0)


def test_bf16_reaches_the_backbone_alone(data):
    model, config, tasks = setting("omniglot", data, bf16=True)
    seen = []
    for module in (model.backbone, model.head.posterior.output):
        module.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    Step(model, config.training)(tasks.sample(config.training.shape, 0, range(1)), 1e-3)
    assert seen == [torch.bfloat16, torch.float32]
