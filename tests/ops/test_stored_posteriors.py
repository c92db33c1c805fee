"""``posteriors.pickle`` holds what ``fits`` gave, in the form that followed release 0.2.0's.

A pickle names each class's module, and holds the options by position. Never write it again.
"""

import pickle
from pathlib import Path

import pytest
import torch

import fastvrf
from fastvrf import covariances
from tests.ops.problems import assert_same
from tests.releases.second import numbers

STORED = Path(__file__).with_name("posteriors.pickle")
X, QUERY = numbers(7, 2).double().split([4, 3])
Y = X.sum(1, keepdim=True)


def fits():
    positive = torch.tensor([0.5, 1.5]).double()
    mixture = covariances.SpectralMixture(positive[:1], positive[None], positive[None])
    every_kind = (
        2.0 * covariances.RBF(positive) * covariances.Matern(1.0, nu=1.5)
        + covariances.GaussianSpectrum(positive, positive)
        + covariances.Polynomial(2, 1.0)
        + covariances.Linear() * covariances.Cosine()
        + mixture
        + 1.0
    )
    mask = torch.tensor([True, True, False, True])
    weights = torch.tensor([1.0, 0.0, 2.0, 0.5]).double().requires_grad_()
    rbf = covariances.RBF(1.0)
    return {
        "every kind, masked": fastvrf.gp_fit(every_kind, X, Y, 0.1, mask=mask),
        "a plain function": fastvrf.gp_fit(rbf.formula, X, Y, 0.1),
        "a learned weight of 0": fastvrf.gp_fit(rbf, X, Y, 0.1, sample_weight=weights),
        "unchecked": fastvrf.gp_fit(rbf, X, Y, 0.1, check=False, backend="torch"),
        "with jitter": fastvrf.gp_fit(
            covariances.Linear(), torch.eye(2), Y[:2].float(), 0.0, jitter=1e-3
        ),
    }


def stored(name):
    return pickle.loads(STORED.read_bytes())[name]


def answers(posterior):
    updated = posterior.update(QUERY[:1], Y[:1])
    return (
        *posterior.predict(QUERY),
        *posterior.leave_one_out(),
        posterior.log_marginal(),
        posterior.sample(QUERY, 2, torch.Generator().manual_seed(0)),
        *updated.predict(QUERY),
    )


@pytest.mark.parametrize(
    "name", ["every kind, masked", "a plain function", "a learned weight of 0", "unchecked"]
)
def test_it_answers_as_a_new_fit_does(name):
    assert_same(answers(stored(name)), answers(fits()[name]))


def test_it_keeps_its_options():
    not_finite = torch.full_like(X[:1], torch.nan), Y[:1]
    with pytest.raises(torch.linalg.LinAlgError):
        stored("a plain function").update(*not_finite)
    assert stored("unchecked").update(*not_finite).log_marginal().isnan()

    repeated_point = torch.eye(1, 2), Y[:1].float()  # singular, as there is no noise
    assert stored("with jitter").update(*repeated_point).log_marginal().isfinite()
