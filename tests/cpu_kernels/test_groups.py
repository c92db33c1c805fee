"""Tasks that do not fit in the workspace together, as one native call for each group of them."""

import pytest
import torch

from fastvrf.backends import BACKENDS
from fastvrf.engine.passes import Pass
from tests.ops.problems import Sizes, assert_same, evaluate, problem, ragged

SIZES = Sizes((7,), 20, 9, 3, 24, 10)


@pytest.mark.parametrize("gaussian", [True, False], ids=["shared draws", "own bases"])
@pytest.mark.parametrize(
    "name", ["rff_features", "rff_gram", "rff_predict", "rff_fit", "rff_krr", "krr_solve"]
)
def test_groups_give_what_the_whole_does(name, gaussian, monkeypatch):
    tensors = problem(name, SIZES, torch.float64, gaussian=gaussian, cross=True)
    if "y" in tensors:
        tensors = ragged(tensors)
        tensors["ridge"] = tensors["ridge"][:1]
    whole = evaluate(name, tensors)
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 100_000)
    monkeypatch.delattr(Pass, "run_steps")
    assert_same(evaluate(name, tensors), whole)
