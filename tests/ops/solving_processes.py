"""Run by torchrun as two processes: they solve together, and fail together."""

import os
import pickle

import pytest
import torch
import torch.distributed as dist

import fastvrf
from fastvrf.covariances import Matern
from fastvrf.ops.exact.iterative import preconditioner, team

preconditioner.BLOCK = 8
preconditioner.MOST_RANK = 24
team.MESSAGE = 100  # so that a tensor takes several


def problem(n):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(n, 3, generator=generator, dtype=torch.float64)
    return x, x[:, :2].sin(), {"sample_weight": torch.rand(n, generator=generator).double()}


def fit(x, y, group, covariance=Matern(1.0), **rows):  # noqa: B008
    return fastvrf.gp_fit(covariance, x, y, 0.05, solver="cg", tolerance=1e-10, group=group, **rows)


def answers(n, group, power):
    """Predictions after an update, and the gradients of a loss."""
    x, y, rows = problem(n)
    length = torch.ones(3, dtype=torch.float64, requires_grad=True)
    posterior = fit(x, y.requires_grad_(), group, Matern(length), **rows).update(x[:3] + 1, y[:3])
    mean, variance = posterior.predict(x / 2)
    return mean, variance, torch.autograd.grad(mean.pow(power).sum(), (length, y))


def a_small_loss_of_its_own_beside_a_large_shared_one(group, rank):
    x, y, _ = problem(50)
    gradients = []
    for each in (group, None):
        mean = fit(x, y.requires_grad_(), each).predict(x, None).mean
        gradients += torch.autograd.grad(1e8 * mean[:, 0].sum() + mean[rank::2, 1].sum(), y)
    torch.testing.assert_close(*gradients)


def outlives_its_group():
    x, y, _ = problem(50)
    group = dist.new_group()
    posterior = fit(x, y, group)
    dist.destroy_process_group(group)
    if dist.get_rank() == 0:
        assert posterior.update(x[:1], y[:1]).residual < 1e-10


def each_computes_its_share(group):
    pairs = {None: 0, group: 0}
    x, y, _ = problem(200)
    for key in pairs:

        def counting(a, b, key=key):
            pairs[key] += a.shape[-2] * b.shape[-2]
            return Matern(1.0)(a, b)

        fit(x, y, key, counting)
    assert pairs[group] < 0.6 * pairs[None]
    assert pickle.loads(pickle.dumps(fit(x, y, group))).update(x[:1], y[:1]).residual < 1e-10


def one_fails_and_lives_on(group, rank):
    x, y, _ = problem(100)
    for after in (0, 3, 9, 30):
        calls = iter(range(after))

        def failing(a, b, calls=calls):
            if rank == 1 and next(calls, None) is None:
                raise KeyboardInterrupt
            return Matern(1.0)(a, b)

        with pytest.raises(KeyboardInterrupt if rank else RuntimeError):
            fit(x, y, group, failing)
    with pytest.raises(RuntimeError if rank else TypeError, match="another" if rank else "y"):
        fit(x, y if rank else y.numpy(), group)
    for own_x, own_y in ((x[rank:], y[rank:]), (x, y.roll(rank, 0))):
        with pytest.raises(ValueError, match="different problems"):
            fit(own_x, own_y, group)


def one_dies(group, rank):
    x, y, _ = problem(100)
    calls = iter(range(30))

    def dying(a, b):
        if rank == 1 and next(calls, None) is None:
            os._exit(0)
        return Matern(1.0)(a, b)

    with pytest.raises(RuntimeError):
        fit(x, y, group, dying)


def main():
    dist.init_process_group("gloo")
    group, rank = dist.group.WORLD, dist.get_rank()
    one_fails_and_lives_on(group, rank)  # which leaves the group fit for use
    for n, power in ((1, 2), (151, 2), (50, 2 + rank)):
        torch.testing.assert_close(answers(n, group, power), answers(n, None, power))
    a_small_loss_of_its_own_beside_a_large_shared_one(group, rank)
    outlives_its_group()
    each_computes_its_share(group)
    print("solved together", flush=True)
    one_dies(group, rank)
    print("did not hang", flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # a thread of gloo's that outlives its group can abort the interpreter's shutdown
