"""Print each job's launches and floors on an H100, and each tile's resources, with no GPU.

python -m tests.triton_kernels.report
"""

from bench.harness.tables import table
from bench.workloads import WAY_1000, Cell, Workload, cells
from tests.triton_kernels.driver import Binary, stand_in
from tests.triton_kernels.traffic import traffic

# An H100 SXM's data sheet: dense float16, of which a split product takes three passes, and memory.
FLOPS, BYTES = 989.4e12 / 3, 3.35e12
JOBS = "gram", "predict", "train"


def floor(job: str, workload: Workload) -> str:
    """Microseconds for the operations needed or, starred, for the bytes if they take longer."""
    _, tasks, n, m, d, bases, outputs = workload
    numbers = (n + m) * (d + outputs) + 2 * d + (bases + bases * d) / tasks
    moved = {"gram": (n + bases) * d + n * n, "predict": numbers, "train": 3 * numbers}[job]
    a, b = Cell(job, workload).operations() / FLOPS, 4 * tasks * moved / BYTES
    return f"{1e6 * max(a, b):,.{0 if max(a, b) > 1e-5 else 1}f}{'*' * (b > a)}"


def resources(binary: Binary) -> list:
    rows, columns, depth = (binary.constants[key] for key in ("ROWS", "COLUMNS", "DEPTH"))
    by_registers = 65536 // (32 * binary.warps * 8 * -(-binary.registers // 8))
    resident = min(by_registers, 228 * 1024 // (binary.shared_bytes + 1024))
    usage = binary.warps, binary.registers, binary.shared_bytes // 1024, resident
    loop = sum(binary.loops[0].values()) * 64 // (depth * (1 + binary.takes_pairs()))
    form = "pairs" if binary.takes_pairs() else "TF32"
    return [form, binary.kernel.removesuffix("_kernel"), f"{rows} × {columns}", *usage, loop]


def main() -> None:
    driver, rows = stand_in(90, disassemble=True), []
    timed = [cell.workload for cell in cells("cuda", False) if cell.job == "gram"]
    for workload in *timed, WAY_1000:
        found = [traffic(job, workload, lambda launch: launch.run()) for job in JOBS]
        counts = *(each.launches for each in found), f"{found[2].bytes / 1e6:,.0f}"
        row = *workload[:2], *counts, *(floor(job, workload) for job in JOBS)
        rows.append([*map(str, row)])
    head = ["case", "tasks", *(f"{job}, launches" for job in JOBS), "train, MB"]
    head += [f"{job}, µs" for job in JOBS]
    print(table("Launches, and computed floors (* if set by the bytes)", head, rows))

    found = sorted(resources(binary) for binary in driver.binaries if "DEPTH" in binary.constants)
    tiles = {tuple(row[:3]): [*map(str, row)] for row in found}  # the hungriest layout of each
    head = ["operands", "kernel", "tile", "warps", "registers", "shared KiB"]
    head += ["programs on a multiprocessor", "main loop's instructions for 64 terms"]
    print(table("Tiles", head, tiles.values()))


if __name__ == "__main__":
    main()
