"""What each of the two processes of ``test_streaming_ridge.py`` runs, under torchrun."""

import pytest
import torch
import torch.distributed as dist

from fastvrf.nn import RandomFeatures, StreamingRidge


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
    with pytest.raises(ValueError, match="only some processes"):
        (model if rank else whole).all_reduce()
    torch.manual_seed(rank)
    with pytest.raises(ValueError, match="different features"):
        StreamingRidge(RandomFeatures(3, 16)).all_reduce()
    print(f"{model.count} rows")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
