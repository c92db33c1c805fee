"""The regret of the benchmark's Bayesian optimization, on enough seeds to tell luck from skill."""

import numpy as np
from threadpoolctl import threadpool_limits

from bench.parts.botorch_loop import LOOPS, WARM_UP, fit_original, fit_ours, run_loop
from experiments.harness.lab import Lab
from experiments.harness.tables import Table

SEEDS = range(10, 50)  # the benchmark has the first ten


def hartmann(lab: Lab) -> Table:
    """Maximize Hartmann6 with both models from each seed."""
    loop = WARM_UP if lab.smoke else LOOPS["14-to-50"]._replace(seeds=SEEDS)
    with threadpool_limits(1):  # other sums round otherwise, and the search then goes elsewhere
        ours, original = (
            np.array([run_loop(fit, loop, seed)[-1] for seed in loop.seeds])
            for fit in (fit_ours, fit_original)
        )
    cells = [_with_standard_error(each) for each in (ours, original, ours - original)]
    lower = f"{(ours < original).sum()} of {len(ours)}"
    head = ["fastvrf", "BoTorch", "paired difference", "seeds where fastvrf's is lower"]
    return Table(head, [[*cells, lower]])


def _with_standard_error(regrets: np.ndarray) -> str:
    return f"{regrets.mean():.3f} ± {regrets.std(ddof=1) / len(regrets) ** 0.5:.3f}"


TABLES = [hartmann]
