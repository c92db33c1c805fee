"""Find out which kernels a pass would launch. ``watch.Launch`` explains their traits."""

import math
from collections.abc import Iterable, Mapping

from torch import Tensor

from fastvrf._triton import watch
from fastvrf.backends.cuda.recorder import Work


class TooManyLaunchesError(Exception):
    """A survey has met more launches than it was allowed."""


class Survey(dict[str, str]):
    """The traits that a pass reaches, each with its binary."""

    launches = 0


def survey(work: Work, tensors: Mapping[str, Tensor], most: float = math.inf) -> Survey:
    """What a pass would launch. Nothing is compiled or launched.

    Raises:
        TooManyLaunchesError: as soon as there are more than ``most``.
    """
    found = Survey()

    def note(launch: watch.Launch) -> None:
        found.launches += 1
        if found.launches > most:
            raise TooManyLaunchesError
        traits = launch.traits()
        found.update(dict.fromkeys(traits, traits[0]))

    with watch.watching(note):
        work(tensors)
    return found


def kernel_names(traits: Iterable[str]) -> str:
    """The names of the kernels that have these traits, for a message."""
    return ", ".join(sorted({trait.split()[0] for trait in traits}))
