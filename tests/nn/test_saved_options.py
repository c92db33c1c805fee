"""A module's options in its ``state_dict``, and that state in ``functional_call``."""

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.func import functional_call

from fastvrf import methods
from fastvrf.data import Episode
from fastvrf.nn import GPHead, MetaVRFHead, RandomFeatures, RidgeHead, StreamingRidge, backbones
from tests.releases.second import FOLDER, objects
from tests.releases.second.objects import QUERY, X, Y

CLASSES = Episode(X, Y, QUERY, torch.zeros(2, 7, dtype=torch.int64))


def method(name, **options):
    return getattr(methods, name)(nn.Linear(4, 4), **options).prepare(CLASSES)


def own_kernel(x, x2):
    return x @ x2.mT


DIFFERENT = {  # the option, and two models whose weights have the same names and shapes
    "normalize": lambda: (MetaVRFHead(4, 8, normalize=False), MetaVRFHead(4, 8)),
    "normalize of a method": lambda: (method("MetaVRF", normalize=False), method("MetaVRF")),
    "activation": lambda: (
        RidgeHead(RandomFeatures(4, 16, activation="sincos")),
        RidgeHead(RandomFeatures(4, 8, activation="relu")),
    ),
    "covariance": lambda: (GPHead("matern-1.5"), GPHead("matern-0.5")),
    "covariance of one's own": lambda: (GPHead(own_kernel), GPHead("cossim")),
    "covariance of DKT": lambda: (
        method("DKT", covariance="poly1"),
        method("DKT", covariance="poly2"),
    ),
    "noise_variance": lambda: (GPHead("rbf", 1e-5), GPHead("rbf", 0.1)),
    "inner_steps": lambda: (method("MAML", inner_steps=2), method("MAML")),
    "inner_rate": lambda: (method("BaselinePlusPlus", inner_rate=0.5), method("BaselinePlusPlus")),
    "backbone": lambda: (backbones.conv4((1, 28, 28)), backbones.conv4_256((1, 28, 28))),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_state_of_another_option_is_refused_by_name(name):
    saved, other = DIFFERENT[name]()
    state = safetensors.torch.load(
        safetensors.torch.save({key: x.contiguous() for key, x in saved.state_dict().items()})
    )
    DIFFERENT[name]()[0].load_state_dict(state)
    for strict in (True, False):
        with pytest.raises(RuntimeError, match=f"{name.split()[0]} is .* in the state_dict, but"):
            other.load_state_dict(state, strict=strict)


def test_the_entry_that_a_refusal_names_can_be_deleted():
    saved, other = method("MAML", inner_rate=0.25), method("MAML")
    state = saved.state_dict()
    with pytest.raises(RuntimeError, match=r"is 0\.25 in .* but 0\.01 here") as refusal:
        other.load_state_dict(state)
    del state[str(refusal.value).split("'")[1]]
    other.load_state_dict(state)
    assert other.inner_rate == 0.01
    assert torch.equal(other.backbone.weight, saved.backbone.weight)


def test_an_option_that_is_changed_later_is_saved_as_it_then_is():
    head = MetaVRFHead(4, 8)
    head.normalize = False
    MetaVRFHead(4, 8, normalize=False).load_state_dict(head.state_dict())
    with pytest.raises(RuntimeError, match="normalize is False"):
        MetaVRFHead(4, 8).load_state_dict(head.state_dict())


def test_averaged_weights_load():
    heads = [MetaVRFHead(4, 8, normalize=False) for _ in range(4)]
    for head in heads:
        head.redraw(8, samples=7)
    states = [head.state_dict() for head in heads[1:]]
    heads[0].load_state_dict({key: sum(state[key] / 3 for state in states) for key in states[0]})
    assert heads[0].samples == 7


def test_loading_keeps_the_order_by_which_processes_pair_buffers():
    head = MetaVRFHead(4, 8, prototypes=True)
    before = list(dict(head.named_buffers()))
    head.load_state_dict(head.state_dict())
    assert list(dict(head.named_buffers())) == before


def test_a_model_on_the_meta_device_takes_a_state_without_options():
    with torch.device("meta"):
        head = objects.untrained("head")
    head.load_state_dict(torch.load(FOLDER / "objects/state.pt")["head"], assign=True)
    assert not any(buffer.is_meta for buffer in head.buffers())


def arguments(module):
    if isinstance(module, RandomFeatures | StreamingRidge):
        return (QUERY,)
    if isinstance(module, methods.Method):
        return (CLASSES if module.data_spec.has_classes else Episode(X, Y, X, Y),)
    return X, Y, QUERY


def named_tensors(module):
    return dict(module.named_parameters()) | dict(module.named_buffers())


@pytest.fixture(scope="module")
def trained():
    return torch.load(FOLDER / "objects/whole.pt", weights_only=False)


@pytest.mark.parametrize("state_of", [nn.Module.state_dict, named_tensors])
@pytest.mark.parametrize("name", [*objects.MODULES, *objects.METHODS])
def test_functional_call_takes_a_modules_own_state(name, state_of, trained):
    module = trained[name]
    other = objects.untrained(name).eval()
    other.load_state_dict(module.state_dict())
    with torch.no_grad():
        for weight in other.parameters():
            weight.mul_(0.5)
    got = functional_call(other, state_of(module), arguments(module), strict=True)
    torch.testing.assert_close(got, module(*arguments(module)))


def test_a_stream_answers_for_the_state_that_it_is_lent_and_then_for_its_own():
    own, other = StreamingRidge(RandomFeatures(4, 8)), StreamingRidge(RandomFeatures(4, 8), 0.1)
    own.update(X[0], Y[0])
    expected = own(QUERY)
    other.update(X[1], -Y[1])
    state = named_tensors(other)
    for _ in range(2):  # the second time, the same tensors hold more rows
        torch.testing.assert_close(functional_call(own, state, QUERY, strict=True), other(QUERY))
        other.update(X[0], Y[0])
    assert torch.equal(own(QUERY), expected)


def test_an_averaged_model_predicts_from_the_sums_that_were_copied_into_it():
    model = StreamingRidge(RandomFeatures(4, 8))
    model.update(X[0], Y[0])
    averaged = torch.optim.swa_utils.AveragedModel(model)
    averaged(QUERY)
    model.update(X[1], -Y[1])
    averaged.update_parameters(model)
    torch.testing.assert_close(averaged(QUERY), model(QUERY))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_backbone_with_a_checked_option_can_be_scripted():
    backbone, images = backbones.conv4((1, 28, 28)).eval(), torch.rand(2, 1, 28, 28)
    torch.testing.assert_close(torch.jit.script(backbone)(images), backbone(images))


def test_entries_keep_the_names_that_saved_files_have():
    """A renamed entry would make every saved state_dict an error."""
    modules = {
        "_normalize_is_False": MetaVRFHead(4, 8, normalize=False),
        "_covariance_is_matern_minus_1_dot_5": GPHead("matern-1.5"),
        "_noise_variance_is_1e_minus_05": GPHead("rbf", 1e-5),
        "_inner_rate_is_0_dot_01": method("MAML"),
        "_backbone_is_conv4": backbones.conv4((1, 28, 28)),
        "features._activation_is_cos": StreamingRidge(RandomFeatures(4, 8)),
        "_tallies": StreamingRidge(RandomFeatures(4, 8)),
    }
    for entry, module in modules.items():
        assert entry in module.state_dict()
