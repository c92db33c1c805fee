"""easyfsl's evaluation of Prototypical Networks, on features that were extracted beforehand."""

import random
from collections.abc import Callable
from unittest import mock

from torch import Tensor
from torch.utils.data import DataLoader, Sampler

from fastvrf.data import TaskShape


def evaluation(
    features: Tensor, labels: Tensor, shape: TaskShape, episodes: int
) -> Callable[[], float]:
    """Return a call that scores the same episodes each time, and gives the accuracy in percent.

    The loader has no workers, as in easyfsl's own benchmark script, and is made before the call.
    """
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    names = [str(label) for label in labels.unique().tolist()]
    dataset = FeaturesDataset(labels.tolist(), features.cpu(), names)
    # easyfsl 1.5 passes its base class a `data_source`, which torch no longer takes.
    with mock.patch.object(Sampler, "__init__", return_value=None):
        sampler = TaskSampler(dataset, shape.way, shape.shot, shape.queries, episodes)
    loader = DataLoader(
        dataset,
        batch_sampler=sampler,
        collate_fn=sampler.episodic_collate_fn,
        pin_memory=features.is_cuda,
    )
    model = PrototypicalNetworks().to(features.device)

    def run() -> float:
        random.seed(0)
        return 100 * evaluate(model, loader, str(features.device), use_tqdm=False)

    return run
