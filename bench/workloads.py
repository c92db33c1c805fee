"""The sizes at which the four jobs are timed."""

from fastvrf.diagnostics.problems import Cell, Workload

SINE = Workload("sine", 25, 10, 10, 40, 512, 1)
WAY_5 = Workload("5-way", 8, 25, 75, 256, 512, 5)
WAY_20 = Workload("20-way", 6, 100, 300, 256, 512, 20)
WAY_100 = Workload("100-way", 2, 500, 1500, 256, 2048, 100)
LARGE_D = Workload("large-D", 2, 100, 300, 256, 16384, 20)
WAY_1000 = Workload("1000-way", 1, 5000, 15000, 640, 8192, 1000)
LARGE = (WAY_100, LARGE_D)
PRODUCT_BOUND = (WAY_20, *LARGE)  # where fewer bits must pay
PER_TASK = ("x", "y", "query", "omega", "mean", "std", "gram", "grad")  # the inputs that have tasks

WORKLOADS = {
    "cpu": [SINE, WAY_5, WAY_20, WAY_100, LARGE_D],
    "cuda": [
        SINE,
        WAY_5,
        WAY_5._replace(name="5-way-x600", tasks=600),
        WAY_20,
        WAY_20._replace(name="20-way-x256", tasks=256),
        WAY_100._replace(tasks=32),
        LARGE_D._replace(tasks=16, D=65536),
    ],
}
# Each is a number of systems, their size n, and their outputs C.
_SOLVES = {"cpu": [(4096, 5, 5), (1024, 25, 5), (128, 100, 20), (8, 500, 100)]}
_SOLVES["cuda"] = [*_SOLVES["cpu"], (4096, 32, 1), (256, 128, 20), (60, 1024, 100)]


def cells(device: str, smoke: bool) -> list[Cell]:
    """List every job on every workload. A smoke test has one small workload for each job."""
    workloads = [SINE] if smoke else WORKLOADS[device]
    found = [Cell(job, workload) for job in ("gram", "predict", "train") for workload in workloads]
    for tasks, n, outputs in [(16, 5, 5)] if smoke else _SOLVES[device]:
        systems = Workload(f"{tasks}x{n}x{outputs}", tasks, n, d=64, D=512, C=outputs)
        found.append(Cell("solve", systems))
    if not smoke:
        found.append(Cell("predict", WAY_1000, in_mean=False))
    return found
