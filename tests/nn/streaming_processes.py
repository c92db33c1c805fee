"""What each of the two processes of ``test_streaming_ridge.py`` runs, under torchrun."""

import copy
import gc
import os

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from fastvrf.nn import RandomFeatures, StreamingRidge
from tests.nn.test_counted_rows import assert_same_rows, fitted_to, loaded, rows


def the_first_ones(model):
    """The first process's model, as if all had read its file. That process keeps the original."""
    models = [model]
    dist.broadcast_object_list(models)
    return models[0] if dist.get_rank() else model


def from_one_saved_model(features, rank):
    first, second, *new = (rows(9, outputs) for outputs in (1, 2, 3, 2))
    base = the_first_ones(fitted_to(features, first, second))
    whole = fitted_to(features, first, second, *new)

    def on_one_alone(model):
        return loaded(model) if rank else fitted_to(features)

    def made_by_each(_):
        return loaded(fitted_to(features, first, second))

    for start in (loaded, copy.deepcopy, on_one_alone, made_by_each):
        model = start(base)
        model.update(*new[rank])
        model.all_reduce()
        assert_same_rows(model, whole)
        assert torch.equal(model.shared.sketches, whole.own.sketches)
    base.update(*new[rank])  # the original goes on beside a copy
    base.all_reduce()
    assert_same_rows(base, whole)


def from_their_own_saved_models(features, rank):
    batches = [rows(9) for _ in range(4)]
    model = fitted_to(features, batches[rank])
    model = loaded(model)
    model.all_reduce()
    other = loaded(model)
    other.update(*batches[2 + rank])
    other = loaded(other)
    other.all_reduce()
    assert_same_rows(other, fitted_to(features, *batches))
    model.merge(loaded(model))  # both have the same all-reduced rows
    assert model.count == 18

    with pytest.raises(ValueError, match="cannot count once"):
        model.merge(other)  # of a later call of all_reduce
    other.merge(model)
    assert_same_rows(other, fitted_to(features, *batches))

    model = the_first_ones(fitted_to(features, batches[0]))
    model.update(*batches[1 + rank])
    model = loaded(model)
    with pytest.raises(ValueError, match="different states of one model"):
        model.all_reduce()
    assert model.count == 18


def inside_distributed_data_parallel(features, rank):
    batches = [rows(9, outputs) for outputs in (1, 2, 4, 3)]
    network = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
    network[0].stream = stream = fitted_to(features, batches[rank])
    network[1].running_mean.fill_(rank)
    parallel = DistributedDataParallel(network)
    assert not network[1].running_mean.any()  # other buffers are still the first process's
    stream.update(*batches[2 + rank])
    network[1].late = torch.nn.ModuleList([fitted_to(features, batches[rank], batches[2 + rank])])
    parallel(torch.randn(4, 3)).sum().backward()
    for model in (stream, network[1].late[0]):
        model.all_reduce()
        assert_same_rows(model, fitted_to(features, *batches))


def main():
    torch.manual_seed(0)
    features = RandomFeatures(3, 16).double()
    model, whole = StreamingRidge(features), StreamingRidge(features)
    batches = [(torch.randn(9, 3).double(), torch.randn(9, c).double()) for c in (2, 4, 5, 1)]
    with pytest.raises(RuntimeError, match="init_process_group"):
        model.all_reduce()
    dist.init_process_group("gloo")
    rank, query = dist.get_rank(), batches[0][0]
    for owners in ([0, 1], [], [1], [0]):  # who brings each new batch
        for owner in owners:
            whole.update(*(batch := batches.pop(0)))
            if owner == rank:
                model.update(*batch)
        model.all_reduce()
        assert model.count == whole.count
        torch.testing.assert_close(model(query), whole(query))
        state, model = model.state_dict(), StreamingRidge(features)
        model.load_state_dict(state)  # as after a restart
    from_one_saved_model(features, rank)
    from_their_own_saved_models(features, rank)
    inside_distributed_data_parallel(features, rank)
    gc.collect()  # DistributedDataParallel holds the group, from within a cycle
    with pytest.raises(ValueError, match="only some processes"):
        (model if rank else whole).all_reduce()
    torch.manual_seed(rank)
    with pytest.raises(ValueError, match="different features"):
        StreamingRidge(RandomFeatures(3, 16)).all_reduce()
    print(f"{model.count} rows", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    os._exit(0)  # a thread of gloo's that outlives its group can abort the interpreter's shutdown
