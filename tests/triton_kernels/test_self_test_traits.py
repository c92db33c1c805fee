"""What a passed self-test vouches for: one binary, with the branches and loops that it took."""

import torch
import triton

from fastvrf._triton import watch
from fastvrf._triton.launch import TritonLaunch
from fastvrf.backends.cuda.self_test.launches import survey
from fastvrf.backends.cuda.solver import SolverLaunch
from tests.ops.problems import Sizes, call, problem
from tests.triton_kernels.self_testing import SIZES, assert_right, plant, refuse, warns


def test_fast_does_not_vouch_for_full(start, monkeypatch):
    plant(monkeypatch, lambda launch: launch.result.mul_(1 + 2e-5))
    start()
    tensors = problem("rff_features", SIZES._replace(d=4))  # one binary serves both
    with warns(0):
        call("rff_features", tensors, precision="fast")
    with warns(1, "errs by"):
        call("rff_features", tensors)


def test_one_branch_of_a_kernel_vouches_for_no_other(start, monkeypatch):
    def spoil_the_gradient_of_x(launch):
        if "backward" in launch.traits()[0] and (of_x := launch.arguments[3].x).rows:
            of_x.start.mul_(2)

    plant(monkeypatch, spoil_the_gradient_of_x)
    start()
    with warns(0):
        call("rff_fit", problem("rff_fit", SIZES))  # projects, with the same binary
    with warns(1, "backward_kernel"):
        assert_right("rff_predict", problem("rff_predict", SIZES), wrt=["query"])


def test_a_symmetric_product_vouches_for_no_other(simulated):
    a = torch.empty(2, 40, 40)
    found = [survey(lambda _, b=b: simulated.inner(a, b, "full"), {}) for b in (None, a)]
    products = [{t: b for t, b in each.items() if "product" in t} for each in found]
    assert set(products[0].values()) == set(products[1].values())
    assert products[0].keys() - products[1].keys()
    assert products[1].keys() - products[0].keys()


def test_a_loop_is_checked_again_when_it_first_takes_a_second_turn(start, checks, monkeypatch):
    plant(monkeypatch, lambda launch: launch.y.shape[1] > 32 and refuse(launch), SolverLaunch)
    start()
    with warns(0):
        call("krr_solve", problem("krr_solve", SIZES))
    with warns(1):
        assert_right("krr_solve", problem("krr_solve", Sizes(n=40)), wrt=[])
    assert len(checks) == 2


def test_a_binary_is_named_by_all_that_triton_compiles_in(simulated):
    made = []
    with watch.watching(made.append):
        simulated.inner(torch.empty(2, 40, 40), None, "full")
    launch = next(each for each in made if "num_warps" in each.options)
    first, *rest = launch.arguments
    shifted = first._replace(start=first.start.flatten()[1:])
    others = [
        launch._replace(options=launch.options | {"num_warps": 1}),
        launch._replace(arguments=(shifted, *rest)),
        next(each for each in made if each.kernel is not launch.kernel),
    ]
    assert len({each.traits()[0] for each in (launch, *others)}) == 4
    assert launch._replace(programs=1).traits() == launch.traits()


def test_kernels_that_take_the_same_arguments_have_their_own_names(simulated):
    @triton.jit
    def first(count):
        pass

    @triton.jit
    def second(count):
        pass

    names = [TritonLaunch(kernel, 1, None, (5,), {}).traits() for kernel in (first, second)]
    assert [traits[0].split()[0] for traits in names] == ["first", "second"]
    assert names[0][1:] == [f"{names[0][0]} without", f"{names[0][0]} count"]
