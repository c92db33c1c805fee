"""A tile that the tuner tries: how a worker process compiles it, checks it and times it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
import triton.testing
from triton.errors import TritonError

from fastvrf._triton.plan import Plan
from fastvrf._triton.tiles import Tile
from fastvrf._triton.watch import watching
from fastvrf.backends.cuda import probes
from fastvrf.backends.cuda.worker import failure


class Candidate(NamedTuple):
    """A tile for one place in the table, with all that a worker needs to try it."""

    name: str  # of its place in the table
    tile: Tile
    plan: Plan  # with the tiles that the search started from
    sizes: probes.ProbeSizes
    device: torch.device

    def compile(self) -> str | None:
        """Compile and load its kernels, and launch none. Gives the reason if that fails."""
        probe = _probe(self.name, self.sizes, self.device)
        try:
            with watching(lambda launch: launch.prepare()):
                probe.run(self._plan())
        except (TritonError, RuntimeError) as error:  # the compiler's passes raise the latter
            return failure(error)
        return None

    def time(self) -> float:
        """Check the tile's answers on the probe, and return the seconds that a run takes.

        Raises:
            ArithmeticError: its answers are wrong, and so it may have overwritten the probe.
        """
        probe = _probe(self.name, self.sizes, self.device)
        plan = self._plan()
        worst = probe.error(probe.run(plan), plan.precision)
        if worst > 1:
            raise ArithmeticError(f"it errs by {worst:.3g} times what the accuracy rule allows")
        return measure(lambda: probe.run(plan))

    def _plan(self) -> Plan:
        """The plan with this tile in its place."""
        kernel = self.name.split("/")[0]
        # A launcher that picks between two tiles by their padding must have no choice.
        picks = kernel in ("features", "predict", "backward", "radial")
        names = [f"{kernel}/small", f"{kernel}/large"] if picks else [self.name]
        return self.plan._replace(tiles=self.plan.tiles | dict.fromkeys(names, self.tile))


def measure(run: Callable[[], object]) -> float:
    """The seconds that a run takes on the device, as a graph, so without the host's share."""
    return triton.testing.do_bench_cudagraph(run, rep=10, return_mode="median") / 1000


@functools.lru_cache(maxsize=1)
def _probe(name: str, sizes: probes.ProbeSizes, device: torch.device) -> probes.Probe:
    """The probe for a place in the table, which a worker keeps from one candidate to the next."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # graphs are captured on the current device
    torch.cuda.empty_cache()  # of the last probe's graphs, since other workers share the card
    return probes.probe(name, sizes, device)
