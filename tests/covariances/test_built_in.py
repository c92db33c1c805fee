"""A built-in covariance describes itself. A subclass does not, and an unknown formula raises."""

from dataclasses import dataclass, fields
from typing import ClassVar

import pytest
import torch

import fastvrf
from fastvrf import covariances, reference
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF, Covariance, Linear
from fastvrf.covariances.built_in import BUILT_IN, BuiltIn
from fastvrf.covariances.geometry import VANISHING_SQUARE, squared_distances
from fastvrf.engine.interface import Radial
from tests.covariances.examples import EXAMPLES, WIDTH, Leaves
from tests.ops.problems import assert_same

NAMES = [name for name in covariances.__all__ if name != "Covariance"]
PROFILES = {profile.name: profile for kind in BUILT_IN for profile in kind.PROFILES}


@pytest.fixture
def new_classes():
    """Forgets the built-in classes that a test defines."""
    before = list(BUILT_IN)
    yield
    BUILT_IN[:] = before


def instance(name):
    covariance = EXAMPLES[name](Leaves())
    return getattr(covariance, "left", covariance)  # some examples are products


@pytest.mark.parametrize("name", NAMES)
def test_each_names_all_its_tensors(name):
    covariance = instance(name)
    assert type(covariance) in BUILT_IN
    held = {key for key, value in vars(covariance).items() if isinstance(value, torch.Tensor)}
    assert covariance.tensors().keys() == held


@pytest.mark.parametrize("name", NAMES)
def test_a_subclass_is_computed_and_sampled_by_its_own_formula(name):
    original = instance(name)

    class Doubled(type(original)):
        def formula(self, x, x2):
            return 2 * super().formula(x, x2)

    doubled = Doubled(*(getattr(original, field.name) for field in fields(original)))
    x = Leaves()(4, WIDTH)
    assert_same(fastvrf.gram(doubled, x), 2 * original(x))
    assert_same(fastvrf.gram(3 * doubled + Linear(), x), 6 * original(x) + x @ x.mT)
    with pytest.raises(ValueError, match="no random features"):
        fastvrf.gp_fit(3 * doubled + Linear(), x, x, 0.1).sample(x, 1, exact=False)


@pytest.mark.usefixtures("new_classes")
def test_a_new_class_is_checked_and_copied_by_what_it_says_of_itself():
    @dataclass(frozen=True, eq=False)
    class Cauchy(Covariance, BuiltIn):
        lengthscale: torch.Tensor

        DIMS: ClassVar = {"lengthscale": "l"}

        def formula(self, x, x2):
            return 1 / (1 + squared_distances(x, x2, 1 / self.lengthscale))

    x, lengthscale = Leaves()(4, WIDTH), torch.ones(WIDTH, dtype=torch.float64)
    expected = reference.gp_predict(Cauchy(lengthscale), x, x, x / 2, 0.1)
    posterior = fastvrf.gp_fit(Cauchy(lengthscale), x, x, 0.1)
    lengthscale *= 2
    assert_same(posterior.predict(x / 2), expected)
    with pytest.raises(ValueError, match="lengthscale has width 2"):
        fastvrf.gram(Cauchy(lengthscale[:2]), x)


@pytest.mark.usefixtures("new_classes")
def test_a_name_that_no_operator_has_raises():
    class Unknown(Covariance, BuiltIn):
        fused_as = "unknown"
        formula = Linear.formula

    with pytest.raises(ValueError, match="'unknown'"):
        fastvrf.gram(Unknown(), torch.ones(2, 3))


@pytest.mark.usefixtures("new_classes")
def test_a_parameters_name_has_one_shape():
    with pytest.raises(TypeError, match="lengthscale"):

        class Clashing(Covariance, BuiltIn):
            DIMS: ClassVar = {"lengthscale": ""}


@pytest.mark.parametrize(
    "name", [name for name, each in PROFILES.items() if not each.needs_differences]
)
def test_a_profile_of_expanded_squares_flattens_and_vanishes(name):
    """Else wide points far from the center would lose digits: see ``Profile``."""
    squares = torch.linspace(0, VANISHING_SQUARE, 1000, dtype=torch.float64)
    values, slopes = PROFILES[name].evaluate(squares, True)
    assert (slopes.abs().diff() <= 0).all()
    assert max(values[-1].abs(), slopes[-1].abs()) < 1e-10, "it needs needs_differences=True"


@pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)
def test_a_profile_that_the_kernels_lack_raises(target):
    x = torch.ones(1, 2, 3, device=target.device)
    covariance = Radial(RBF.PROFILES[0]._replace(name="unknown"), x[:, 0], None)
    pairs, grad = BACKENDS[target.name].pairs(x, None, "full"), x[..., :2]
    with pytest.raises(ValueError, match="unknown"):
        pairs.radial(covariance, keep=False)
    with pytest.raises(ValueError, match="unknown"):
        pairs.radial_gradients(covariance, grad, grad, None)
    with pytest.raises(ValueError, match="unknown"):
        pairs.radial_matmul(covariance, grad)


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_a_triton_profile_without_a_branch_raises(target, monkeypatch):
    monkeypatch.setattr("fastvrf._triton.radial.PROFILES", ("unknown",))
    x = torch.ones(1, 2, 3, device=target.device)
    covariance = Radial(RBF.PROFILES[0]._replace(name="unknown"), x[:, 0], None)
    with pytest.raises(Exception, match="no branch"):  # the compiler's, or the interpreter's
        BACKENDS[target.name].pairs(x, None, "full").radial(covariance, keep=False)
