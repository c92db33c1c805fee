"""What ``precision="fast"`` adds to a gram's error, beside the features' own sampling error."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import fastvrf
from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import Row, by_case, table, verdict
from fastvrf.covariances import RBF
from fastvrf.diagnostics.answers import relative_error
from fastvrf.diagnostics.problems import RandomTensors
from fastvrf.nn import RandomFeatures

KINDS = {
    "dense cosines": {"kind": "gaussian", "activation": "cos"},
    "dense pairs": {"kind": "gaussian", "activation": "sincos"},
    "Hadamard cosines": {"kind": "hadamard", "activation": "cos"},
    "Hadamard pairs": {"kind": "hadamard", "activation": "sincos"},
}
LAYOUTS = {
    "ordinary": "ordinary",
    "far": "at 30 ± 0.04",
    "uneven": "columns of sizes 1 to 10⁶",
    "uneven-scaled": "the same, with a lengthscale for each",
    "dominated": "one column 1,000 times the others",
}
POINTS, WIDTH = 100, 256
FEATURES = 512, 16_384, 65_536
DRAWS = 4  # to pool the errors over
LIMIT = 0.05  # the target: a share of the sampling error


def cases(options: Options) -> Iterator[Case]:
    for layout in LAYOUTS:
        for count in [256] if options.smoke else FEATURES:
            set_up = partial(_set_up, layout, count, options.device)
            yield Case(f"fast-error {layout}-{count}", list(KINDS), set_up, measures_itself=True)


def points(layout: str) -> tuple[Tensor, Tensor]:
    """Draw points, and give the lengthscale at which they lie about one apart."""
    normal = RandomTensors().normal(POINTS, WIDTH)
    if layout == "far":
        return 30 + 0.04 * normal, torch.tensor(1.0)
    sizes = torch.ones(WIDTH)
    if layout.startswith("uneven"):
        sizes = torch.logspace(0, 6, WIDTH)
    if layout == "dominated":
        sizes[0] = 1000
    if layout == "uneven-scaled":
        return sizes * normal, sizes * (2 * WIDTH) ** 0.5
    return sizes * normal, sizes.norm() * 2**0.5


def _set_up(layout: str, count: int, device: str) -> Prepare:
    return lambda kind: Prepared(partial(_errors, layout, count, kind, device))


def _errors(layout: str, count: int, kind: str, device: str) -> dict[str, float]:
    """Measure each precision against the same features in float64, and those against the kernel."""
    x, lengthscale = (tensor.to(device) for tensor in points(layout))
    grams: dict[str, list[Tensor]] = {"fast": [], "full": [], "float64": []}
    for _ in range(DRAWS):
        features = RandomFeatures(
            WIDTH, count, lengthscale=lengthscale, backend=device, **KINDS[kind]
        ).to(device)
        for precision in ("fast", "full"):
            features.precision = precision
            grams[precision].append(features.gram(x))
        features.backend = "reference"
        grams["float64"].append(features.double().gram(x.double()))
    fast, full, truth = map(torch.stack, grams.values())
    exact = fastvrf.gram(RBF(lengthscale.double()), x.double())
    return {
        "error": relative_error(fast, truth),
        "full_error": relative_error(full, truth),
        "sampling_error": relative_error(truth, exact),
    }


def _share(row: Row) -> float:
    return row["error"] / row["sampling_error"]


def tables(results: Results) -> list[str]:
    def figures(row: Row | None) -> str:
        return f"{row['error']:.1e} beside {row['sampling_error']:.1e}" if row else ""

    rows = []
    for case, found in by_case(results, "fast-error").items():
        layout, _, count = case.rpartition("-")
        errors = [figures(found.get(kind)) for kind in KINDS]
        worst = max(map(_share, found.values()))
        rows.append([LAYOUTS[layout], f"{int(count):,}", *errors, f"{worst:.2%}"])
    title = 'The Gram matrix\'s relative error from `"fast"`, beside the sampling error'
    return [table(title, ["points", "features", *KINDS, "largest share"], rows)]


def targets(results: Results) -> Iterator[Target]:
    shares = {
        f"{case}, {kind}": _share(row)
        for case, found in by_case(results, "fast-error").items()
        for kind, row in found.items()
    }
    if shares:
        worst = max(shares, key=shares.__getitem__)
        figure = f"{shares[worst]:.2g} {verdict(LIMIT, shares[worst] <= LIMIT)}"
        yield f"fast gram's error over the sampling error, at its worst ({worst})", figure


PART = Part(cases, tables, targets)
