"""MAML on a backbone whose batch norm also does something else."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fastvrf.data import load_dataset
from fastvrf.methods import MAML, FeatureTransfer
from fastvrf.training import train


class NormAndActivation(nn.BatchNorm1d):
    """Calls the function itself, as timm's does."""

    def __init__(self, width):
        super().__init__(width)
        self.act = nn.PReLU()

    def forward(self, x):
        if self.training and self.track_running_stats:
            self.num_batches_tracked.add_(1)
        statistics = self.running_mean, self.running_var
        return self.act(F.batch_norm(x, *statistics, self.weight, self.bias, self.training))


class ThroughItsParent(NormAndActivation):
    def forward(self, x):
        return self.act(nn.BatchNorm1d.forward(self, x))


class NormAndReLU(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).relu()


class NoNorm(nn.BatchNorm1d):
    def forward(self, x):
        return x


def trained(*layers, method=MAML, frozen=False):
    torch.manual_seed(0)
    middle = nn.Sequential(*layers).requires_grad_(not frozen)
    model = method(nn.Sequential(nn.Linear(1, 8), middle, nn.Linear(8, 8)))
    train(model, load_dataset("sine"), steps=2)
    return model.eval()


def predictions(model):
    x = torch.linspace(-3, 3, 9)[None, :, None]
    return model.predict(x[:, ::2], x[:, ::2].sin(), x)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("method", [MAML, FeatureTransfer])
@pytest.mark.parametrize("subclass", [NormAndActivation, ThroughItsParent])
def test_a_subclass_trains_as_its_parts_do(subclass, method, frozen):
    ours = trained(subclass(8), method=method, frozen=frozen)
    parts = trained(nn.BatchNorm1d(8), nn.PReLU(), method=method, frozen=frozen)
    torch.testing.assert_close(predictions(ours), predictions(parts))


def test_a_saved_model_keeps_the_activation():
    model, other = trained(NormAndActivation(8)), trained(NormAndActivation(8))
    other.load_state_dict(model.state_dict())
    for loaded in other, pickle.loads(pickle.dumps(model)):
        assert torch.equal(predictions(loaded), predictions(model))


def test_released_weights_go_on_without_the_activation():
    released = trained(nn.BatchNorm1d(8))  # both releases made this of the subclass
    state = released.state_dict()
    for _ in range(2):  # and so do they once they are saved again
        model = trained(NormAndActivation(8))
        model.load_state_dict(state)
        assert torch.equal(predictions(model), predictions(released))
        state = model.state_dict()


def test_later_weights_bring_the_activation_back():
    saved, model = trained(NormAndActivation(8)), trained(NormAndActivation(8))
    model.load_state_dict(trained(nn.BatchNorm1d(8)).state_dict())
    model.load_state_dict(saved.state_dict())
    assert torch.equal(predictions(model), predictions(saved))


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize(("norm", "frozen"), [(NormAndReLU, False), (nn.BatchNorm1d, True)])
def test_loading_the_parameters_alone_keeps_activation_and_statistics(norm, frozen, copied):
    model = trained(norm(8), frozen=frozen)
    before = predictions(model)
    parameters = dict(model.named_parameters())
    if copied:
        parameters = {name: x.detach().clone() for name, x in parameters.items()}
    model.load_state_dict(parameters, strict=False)
    assert torch.equal(predictions(model), before)


def test_a_trained_backbone_serves_another_model():
    first = trained(NormAndActivation(8))
    second = MAML(first.backbone).prepare(load_dataset("sine")).eval()
    second.load_state_dict(first.state_dict())
    assert torch.equal(predictions(second), predictions(first))


def test_a_subclass_that_normalizes_otherwise_is_refused():
    with pytest.raises(ValueError, match="NoNorm"):
        trained(NoNorm(8))
