import pytest
import torch
from torch import nn

from fastvrf.data import Episode
from fastvrf.methods import MetaVRF
from fastvrf.nn import MetaVRFHead


def test_the_loss_is_the_negative_of_equation_11_per_query():
    torch.manual_seed(0)
    model = MetaVRF(nn.Linear(3, 8), MetaVRFHead(8, 32), kl_weight=1.0).eval()
    x, query, labels = torch.randn(2, 4, 3), torch.randn(2, 6, 3), torch.randint(4, (2, 6))
    losses = model(Episode(x, torch.eye(4).expand(2, 4, 4), query, labels)).losses
    logits, kl = model.head.forward_with_kl(model.backbone(x), torch.eye(4), model.backbone(query))
    likelihood = torch.distributions.Categorical(logits=logits).log_prob(labels)
    elbo = (likelihood - kl).sum(1).mean()
    assert sum(losses.values()).item() == pytest.approx(-elbo.item() / 6, rel=1e-4)


@pytest.mark.parametrize("saved", [True, False])
@pytest.mark.parametrize("wrap", [lambda model: model, nn.Sequential], ids=["alone", "as a child"])
def test_the_options_have_the_prototypes_of_loaded_weights(saved, wrap):
    x, y = torch.randn(1, 4, 3), torch.eye(4)[None]
    source = MetaVRF(nn.Linear(3, 8), prototypes=saved).prepare(Episode(x, y, x, y))
    model = MetaVRF(nn.Linear(3, 8), prototypes=not saved).prepare(Episode(x, y, x, y))
    wrap(model).load_state_dict(wrap(source).state_dict())
    assert model.options.prototypes is saved
    assert model.stored_options()["prototypes"] is saved
