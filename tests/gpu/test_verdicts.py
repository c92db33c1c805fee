"""The checks of training pass on what is right, and fail on what is not."""

import pytest
import torch

from fastvrf import cli
from tests.data.fixtures import *  # noqa: F403
from tests.gpu import agreement, learning


@pytest.fixture
def compare(data, tmp_path, capsys):
    pytest.importorskip("triton")

    def run(bases):
        train = f"train omniglot --data {data} --way 3 --steps 1 --no-validate --device cpu"
        assert cli.main([*train.split(), "--bases", bases, "--out", f"{tmp_path}/run"]) == 0
        status = agreement.main([f"{tmp_path}/run", "--way", "2", "--episodes", "1"])
        return status, capsys.readouterr().out

    return run


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels may be loaded already")
def test_the_backends_agree(compare):
    status, out = compare("32")
    assert status == 0
    assert "agree: cuda" in out


def test_the_exact_limit_is_refused(compare, capsys):
    with pytest.raises(SystemExit):
        compare("exact")
    assert "is not MetaVRF with random features" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "kernels", "fault"),
    [
        (0.0, [], "no Triton kernel ran"),
        (1e-3, ["gram"], "the logits disagree"),
        (torch.nan, ["gram"], "the logits disagree"),
        (-2e-5, ["gram"], "the scores disagree"),
    ],
)
def test_each_fault_fails(change, kernels, fault, capsys):
    logits, targets = torch.tensor([1.0, 1 - 1e-5]).repeat(1, 3, 1), torch.zeros(1, 3)
    answers = agreement.Answers(logits + torch.tensor([change, 0]), logits, targets)
    assert agreement.judge(answers, kernels) == 1
    assert capsys.readouterr().out.startswith(fault)


def test_a_run_that_learns_nothing_fails(tmp_path, capsys):
    recipe = "sine --tasks 2 --steps 2 --learning-rate 1e-9 --episodes 5 --device cpu"
    assert learning.main([f"{tmp_path}/run", *recipe.split()]) == 1
    assert "did not learn" in capsys.readouterr().out
