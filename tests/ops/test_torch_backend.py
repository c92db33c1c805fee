"""What the torch backend promises beyond the suite that every backend takes."""

import math
import threading
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fastvrf
from fastvrf._accuracy import error_ratio
from fastvrf.backends import BACKENDS
from fastvrf.backends.torch import backend as torch_backend
from fastvrf.backends.torch import features, products
from tests.ops.conftest import Target
from tests.ops.problems import (
    NAMES,
    SOLVERS,
    Sizes,
    assert_accurate,
    call,
    evaluate,
    moved,
    problem,
    ragged,
)

TORCH = Target("torch")
RFF = [name for name in NAMES if name.startswith("rff")]


@pytest.fixture
def within_passes(around_passes):
    """Enters a mode around each pass. Around the call, it would see one opaque operator."""

    def install(mode):
        def watched(job, run):
            with mode:
                return run()

        around_passes(watched)
        return mode

    return install


class Watch(TorchDispatchMode):
    """Notes the dtypes of all results, and the most bytes that were alive at once."""

    def __init__(self):
        super().__init__()
        self.dtypes, self.alive, self.peak = set(), {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given = {
            t.untyped_storage()._cdata for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)
        }
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.dtypes.add(tensor.dtype)
            if (key := (storage := tensor.untyped_storage())._cdata) not in given:
                self.alive[key] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, key, None)
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


class TensorCores(TorchDispatchMode):
    """Products cut their operands to some bits, and round their sum toward 0 at every 8 terms."""

    def __init__(self, bits):
        super().__init__()
        self.mask = -(1 << (24 - bits))

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.ops.aten.bmm.out:
            return kwargs["out"].copy_(self.product(*args))
        if function is torch.ops.aten.baddbmm_.default:
            total, a, b = args
            return total.copy_(self.product(a, b) + (total if kwargs.get("beta", 1) else 0))
        if function is torch.ops.aten.linalg_solve_triangular.default:
            args = tuple(map(self.cut, args))
        assert "mm" not in function.__name__, f"{function} is not modeled"
        return function(*args, **kwargs)

    def cut(self, tensor):
        return (tensor.view(torch.int32) & self.mask).view(torch.float32)

    def product(self, a, b):
        a, b = self.cut(a).double(), self.cut(b).double()
        total = a.new_zeros(*a.shape[:2], b.shape[2])
        for left, right in zip(a.split(8, 2), b.split(8, 1), strict=True):
            total = ((total + left @ right).view(torch.int64) & -(1 << 29)).view(torch.float64)
        return total.float()


@pytest.mark.parametrize("name", [*RFF, "gram_spectral_mixture"])
@pytest.mark.parametrize("tile_bytes", [8, 1200, 20_000], ids=["rows", "some rows", "tasks"])
def test_tiles_that_cut_every_dimension(name, tile_bytes, monkeypatch, threads):
    threads(1)
    monkeypatch.setattr(torch_backend, "CACHED_BYTES", tile_bytes)
    monkeypatch.setattr(features, "FEWEST_BASES", 64)
    monkeypatch.setattr(features, "MOST_BASES", 64)
    for shared in (True, False):
        sizes = Sizes((3,), 5, 3, 3, 150) if tile_bytes < 2000 else Sizes((7,), 11, 9, 5, 150)
        tensors = problem(name, sizes, torch.float64, gaussian=shared, cross=not shared)
        assert_accurate(name, TORCH, lambda seed, tensors=tensors: tensors)


@pytest.mark.parametrize("name", ["rff_gram", "gram_linear"])
def test_a_gram_in_bands_is_right_and_symmetric(name):
    tensors = problem(name, Sizes(n=3 * products.BAND + 5), torch.float64)
    assert_accurate(name, TORCH, lambda seed: tensors, wrt=[])
    (gram,) = call(name, tensors, backend="torch")
    assert torch.equal(gram, gram.mT)


@pytest.mark.parametrize("name", NAMES)
def test_it_needs_no_float64_and_reads_nothing_from_the_device(name, within_passes, monkeypatch):
    """Meta tensors have nothing to read. The products are sliced, which takes every path."""
    monkeypatch.setattr(products, "kept_bits", lambda like: 11)
    watch, tensors, options = within_passes(Watch()), problem(name), {}
    if name in SOLVERS:
        tensors, options = ragged(tensors), {"jitter": 1e-6}
    evaluate(name, moved(tensors, "meta"), backend="torch", **options)
    assert torch.float32 in watch.dtypes
    assert torch.float64 not in watch.dtypes


def test_many_rows_need_no_float64_either(within_passes):
    watch = within_passes(Watch())
    evaluate("rff_fit", moved(problem("rff_fit", Sizes((), n=600, D=8)), "meta"), backend="torch")
    assert torch.float32 in watch.dtypes
    assert torch.float64 not in watch.dtypes


@pytest.mark.parametrize("name", ["rff_gram", "rff_predict", "rff_krr"])
def test_memory_is_flat_in_the_number_of_features(name, within_passes, monkeypatch):
    monkeypatch.setattr(BACKENDS["torch"], "workspace", 1 << 20)
    watch, peaks = within_passes(Watch()), []
    for bases in (8192, 32_768):
        watch.peak = 0
        evaluate(name, problem(name, Sizes(n=60, m=90, D=bases)), wrt=["std"], backend="torch")
        peaks.append(watch.peak)
    assert 0 < peaks[1] <= 1.15 * peaks[0]
    assert max(peaks) <= 1.25 * BACKENDS["torch"].workspace


def test_the_mixture_is_made_in_blocks(within_passes, monkeypatch):
    monkeypatch.setattr(BACKENDS["torch"], "workspace", 1 << 20)
    watch, name = within_passes(Watch()), "gram_spectral_mixture"
    evaluate(name, problem(name, Sizes((), n=105, d=40, Q=4)), backend="torch")
    assert 0 < watch.peak < 4 * 105 * 105 * 40


@pytest.mark.parametrize("bits", products.SIGNIFICANT_BITS.values(), ids=products.SIGNIFICANT_BITS)
@pytest.mark.parametrize("name", ["rff_gram", "rff_krr", "gram_matern52", "gram_spectral_mixture"])
def test_the_rule_holds_on_a_model_of_tensor_cores(name, bits, within_passes, monkeypatch):
    sizes = Sizes(n=12, m=9, d=40, D=2048 if name == "rff_gram" else 64)
    within_passes(TensorCores(bits))
    if name == "rff_krr":  # here a CPU stands for a card, whose triangular solve is rounded too
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    tensors = problem(name, sizes)
    (unaware,), (truth,) = (
        call(name, tensors, backend="torch"),
        call(name, tensors, fastvrf.reference),
    )
    assert (unaware - truth).norm() > 1e-6 * truth.norm()
    monkeypatch.setattr(products, "kept_bits", lambda like: bits)
    assert_accurate(name, TORCH, lambda seed: problem(name, sizes, seed=seed))


@pytest.mark.parametrize("bits", products.SIGNIFICANT_BITS.values(), ids=products.SIGNIFICANT_BITS)
def test_slices_keep_every_magnitude_and_every_nan(bits, monkeypatch):
    monkeypatch.setattr(products, "kept_bits", lambda like: bits)
    a, b = torch.randn(2, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    for size in (1e-28, 1.0, 1e36):
        with TensorCores(bits):
            ours = products.product(size * a, b)
        assert error_ratio(ours, size * a @ b, (size * a).double() @ b.double()) <= 1
    a[0, 0, 0], a.view(torch.int32)[0, 1, 0] = math.nan, 2**31 - 1  # the second is a GPU's NaN
    assert products.product(a, b).isnan().all(2)[0].tolist() == [True] * 2 + [False] * 62


def test_the_flags_are_read_and_never_changed(within_passes):
    class Flags(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            other = threading.Thread(target=lambda: seen.add(torch.get_float32_matmul_precision()))
            other.start(), other.join()
            return function(*args, **kwargs or {})

    seen, bits = set(), []
    within_passes(Flags())
    try:
        for precision in ("highest", "high", "medium"):
            torch.set_float32_matmul_precision(precision)
            bits.append(
                [products.kept_bits(torch.ones(1, dtype=t)) for t in (torch.float32, torch.float64)]
            )
        call("rff_gram", problem("rff_gram"), backend="torch")
    finally:
        torch.set_float32_matmul_precision("highest")
    assert bits == [[None, None], [11, None], [8, None]]
    assert seen == {"medium"}
