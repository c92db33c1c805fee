"""The real launchers on a stand-in driver: what users' cards compile, held to budgets."""

import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch

import fastvrf._triton
from tests.cuda_solver.host import SHARED_KIB
from tests.triton_kernels.driver import Binary
from tests.triton_kernels.problems import PROFILES, Sizes, check, problem, run_exact, run_hadamard

EVERYDAY = (86, "full")
MOST_COMPILATIONS = {"full": 50, "fast": 43, "float64": 24}  # one radial formula and block size
LONGEST_LOOP = 250  # instructions
PAIRS_ONLY = {"balance_kernel", "halves_kernel", "pair_product_kernel"}


def kernels() -> set[str]:
    """Every Triton function that no other one calls, and that must therefore be launched."""
    sources = {}
    for found in pkgutil.iter_modules(fastvrf._triton.__path__):
        module = importlib.import_module(f"fastvrf._triton.{found.name}")
        sources |= {
            name: f.fn.__code__ for name, f in vars(module).items() if hasattr(f, "arg_names")
        }
    return set(sources) - {name for code in sources.values() for name in code.co_names}


def findings(
    module: str, *arguments: object, tmp_path: Path, package: str = f"{__package__}."
) -> Any:
    """What a module prints last, in a process where Triton compiles."""
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    process = subprocess.run(
        [sys.executable, "-m", package + module, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=environment
        | dict.fromkeys(["XDG_CACHE_HOME", "FASTVRF_CACHE"], str(tmp_path)),  # untuned
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-4000:]
    return json.loads(process.stdout.splitlines()[-1])


def compiled(architecture: int, variant: str, tmp_path: Path) -> dict:
    report = findings("compiling", architecture, variant, tmp_path=tmp_path)
    return report | {"binaries": [Binary(**fields) for fields in report["binaries"]]}


def label(binary: Binary) -> str:
    return f"{binary.kernel} {binary.constants}"


def makes_fast_phases(binary: Binary) -> bool:
    return binary.constants.get("PRECISION") == "fast" and "inputs" in binary.types


def one_pass_loops(binary: Binary) -> int:
    """Only the phases of "fast" pairs may be summed within the tensor cores."""
    return int(makes_fast_phases(binary) and binary.takes_pairs())


def count(binary: Binary, pattern: str) -> int:
    return sum(n for name, n in binary.instructions.items() if re.fullmatch(pattern, name))


@pytest.mark.parametrize(
    ("architecture", "variant"),
    [
        pytest.param(a, v, marks=() if (a, v) == EVERYDAY else pytest.mark.full)
        for a in SHARED_KIB
        for v in MOST_COMPILATIONS
    ],
)
def test_budgets(architecture, variant, tmp_path):
    report = compiled(architecture, variant, tmp_path)
    binaries = report["binaries"]
    unused = PAIRS_ONLY if variant == "float64" else set()
    assert {binary.kernel for binary in binaries} == kernels() - unused
    assert not report["unforeseen"]
    assert len(binaries) <= MOST_COMPILATIONS[variant]
    assert report["largest grid"] >= 70_000
    assert max(binary.shared_bytes for binary in binaries) <= 1024 * SHARED_KIB[architecture]
    assert all(binary.types.get("scale", "fp64") == "fp64" for binary in binaries)
    assert not [label(b) for b in binaries if b.folded_sums > one_pass_loops(b)]
    assert not {label(binary): binary.races for binary in binaries if binary.races}
    if variant != "float64":  # its library cosine keeps an array on the stack
        assert {
            label(binary): binary.stack_bytes for binary in binaries if binary.stack_bytes
        } == {}
    if (architecture, variant) == (90, "full"):
        check_hopper_instructions(binaries)
        assert report["races without waits"] > 0  # so the search reads this Triton's code
    if (architecture, variant) == (90, "fast"):
        check_one_pass(binaries)


def check_hopper_instructions(binaries: list[Binary]) -> None:
    pairs = [binary for binary in binaries if binary.takes_pairs()]
    floats = [b for b in binaries if b.constants.get("PRECISION") == "full" and b not in pairs]
    assert (len(pairs), len(floats)) == (15, 15)
    for binary in pairs + floats:
        assert count(binary, r"HGMMA.*x16.F32" if binary in pairs else r"HGMMA.*TF32")
        # Only the small gram's second product has fewer than the 64 rows that HGMMA needs.
        small_gram = binary.kernel == "gram_kernel" and binary.constants["ROWS"] < 64
        assert small_gram or not count(binary, r"HMMA.*"), label(binary)
        # Each stage of the pipeline copies the wide operands asynchronously, 16 bytes at a time.
        rows, columns, depth = (binary.constants[key] for key in ("ROWS", "COLUMNS", "DEPTH"))
        wide = depth * (rows if binary.constants.get("B_LAYOUT") == "strided" else rows + columns)
        if binary.kernel == "radial_gradients_kernel":  # whose left operand has any strides
            wide = depth * columns
        if binary.constants.get("NARROW"):  # a product whose left operand is made on chip
            wide = 0
        copies = binary.stages * wide * (1 + (binary in pairs)) // (4 * 32 * binary.warps)
        assert count(binary, r"LDGSTS.*128") >= copies, label(binary)
        assert not count(binary, r"(ATOM|RED)G?\..*"), label(binary)
    for binary in pairs:  # the first loop is the main one
        assert binary.constants["DEPTH"] == 32  # so it takes 64 terms
        assert sum(binary.loops[0].values()) <= LONGEST_LOOP, label(binary)


def check_one_pass(binaries: list[Binary]) -> None:
    """The main loop takes 64 terms in four float16 instructions, where three passes take twelve."""
    fused = list(filter(makes_fast_phases, binaries))
    assert {b.kernel for b in fused} == {
        f"{n}_kernel" for n in ("features", "gram", "predict", "backward")
    }
    for binary in fused:
        loop = binary.loops[0]
        [(name, products)] = [item for item in loop.items() if "MMA" in item[0]]
        assert (products, bool(re.fullmatch(r"HGMMA.*x16.F32", name))) == (4, True), label(binary)
        assert not binary.takes_pairs() or sum(loop.values()) <= LONGEST_LOOP / 2, label(binary)


@pytest.mark.full
@pytest.mark.parametrize("architecture", [86, 90])
def test_every_radial_formula_compiles(architecture, tmp_path):
    binaries = compiled(architecture, "formulas", tmp_path)["binaries"]
    radial = [binary for binary in binaries if binary.kernel == "radial_kernel"]
    # Direct differences need one binary for each dtype.
    assert len(radial) == sum(
        2 if profile.needs_differences else 4 for profile in PROFILES.values()
    )
    products = [binary for binary in binaries if binary.kernel == "radial_matmul_kernel"]
    # Narrow and wide float32 points, and wide float64 ones. Direct differences serve both widths.
    assert len(products) == sum(
        2 if profile.needs_differences else 3 for profile in PROFILES.values()
    )
    radial += products
    assert not [label(binary) for binary in radial if binary.races]
    assert not [label(b) for b in radial if b.stack_bytes and "fp64" not in str(b.types)]


@pytest.mark.full
@pytest.mark.parametrize("architecture", [86, 90])
def test_every_size_of_hadamard_block_compiles_once(architecture, tmp_path):
    binaries = compiled(architecture, "blocks", tmp_path)["binaries"]
    ours = [binary for binary in binaries if binary.kernel.startswith("hadamard")]
    assert len(ours) == 2 * 8
    assert not [label(binary) for binary in ours if binary.stack_bytes]
    assert max(binary.shared_bytes for binary in ours) <= 1024 * SHARED_KIB[architecture]


@pytest.mark.full
@pytest.mark.parametrize("architecture", [86, 90])
@pytest.mark.parametrize("activation", ["sincos", "relu"])
def test_the_other_activations_stay_in_registers(architecture, activation, tmp_path):
    binaries = compiled(architecture, activation, tmp_path)["binaries"]
    ours = [binary for binary in binaries if binary.constants.get("ACTIVATION") == activation]
    names = "features", "gram", "predict", "backward", "hadamard_features", "hadamard_backward"
    assert {binary.kernel for binary in ours} == {f"{name}_kernel" for name in names}
    assert {label(binary): binary.stack_bytes for binary in ours if binary.stack_bytes} == {}
    assert not [label(b) for b in ours if b.folded_sums > one_pass_loops(b) or b.races]
    assert max(binary.shared_bytes for binary in ours) <= 1024 * SHARED_KIB[architecture]


@pytest.mark.full
def test_odd_addresses_and_huge_strides_compile(tmp_path):
    binaries = compiled(90, "odd addresses", tmp_path)["binaries"]
    widened = {binary.kernel for binary in binaries if "i64" in str(binary.types)}
    assert widened >= {
        f"{name}_kernel" for name in ("features", "gram", "predict", "backward", "halves")
    }


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real libcuda is loaded")
def test_tritons_launcher_passes_what_each_kernel_declares(tmp_path):
    launches = findings("launching", tmp_path, tmp_path=tmp_path)
    assert {launch["kernel"] for launch in launches} == kernels()
    for launch in launches:
        assert launch["received"] == launch["given"], launch["kernel"]


def test_every_kernel_is_interpreted(simulated):
    from tests.triton_kernels.interpreter import recording

    with recording() as launched:
        check(simulated, problem(Sizes(2, 9, 17, 30, 3)))
        check(simulated, problem(Sizes(1, 129, 17, 30, 3)), ["gram"])
        run_hadamard(simulated, problem(Sizes(1, 3, 2, 2, 1)))
        for d in 2, 17:
            run_exact(simulated, problem(Sizes(1, 3, d, 2, 1)))
    assert set(launched) == kernels()


@pytest.mark.full
@pytest.mark.skipif(torch.cuda.is_available(), reason="the real libcuda is loaded")
def test_the_host_benchmark_prints_every_job(tmp_path):
    table = findings("bench.host", "--json", tmp_path=tmp_path, package="")
    assert list(table) == ["gram", "predict", "train", "solve"]
    assert all(list(times) == ["ours", "plain"] for times in table.values())
