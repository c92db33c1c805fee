"""The products, grams and solves of the GPU backend, and the plans by which they launch.

Triton is imported at first use, so that ``import fastvrf`` neither needs it nor waits for it.
"""

import copy
import importlib
import os
import shutil
import sys
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from fastvrf.backends.cuda import triangular
from fastvrf.backends.cuda.solver import CudaSolver
from fastvrf.engine.interface import FeatureMap, Features, Pairs, Solution
from fastvrf.engine.selection import Fault

if TYPE_CHECKING:
    from fastvrf._triton.plan import Plan
    from fastvrf._triton.tiles import Card


class CudaKernels:
    """``Backend`` on a GPU. Each method launches at once, whether or not its kernels are tested."""

    device_type = "cuda"
    workspace = 1 << 30
    processors: int | None = None  # to plan for, if not the card's
    widest_hadamard = 8192  # a wider point does not fit in the registers of one program
    keeps_features = False
    has_float64 = True
    replays_passes = True

    def __init__(self) -> None:
        self.solver = CudaSolver()
        self.plans: dict[tuple[torch.device, torch.dtype, str], Plan] = {}
        self.reasons: dict[torch.device | None, str | None] = {}  # every call asks

    def unavailable(self, device: torch.device | None = None) -> str | None:
        if device not in self.reasons:
            self.reasons[device] = _why_no_card(device) or _why_no_triton()
        return self.reasons[device]

    def describe(self) -> str:
        import triton

        from fastvrf._triton import tiles

        card = self.card(torch.device(self.device_type))
        table = "default" if tiles.read_table(card, "full") is tiles.defaults(card) else "tuned"
        kernels = f"Triton {triton.__version__} with {table} tiles"
        return f"{card.name} (sm_{card.capability}), {kernels}; {self.solver.describe()}"

    def chunk_bytes(self) -> int:
        return self.workspace // 2  # a chunk small enough for L2 would run faster than it launches

    def tile_numbers(self, like: Tensor) -> int:
        return self.chunk_bytes() // 8 // like.itemsize

    def card(self, device: torch.device) -> "Card":
        """The name, compute capability and number of multiprocessors of the device."""
        from fastvrf._triton.tiles import Card

        found = torch.cuda.get_device_properties(device)
        return Card(found.name, 10 * found.major + found.minor, found.multi_processor_count)

    def plan(self, like: Tensor, precision: str) -> "Plan":
        """The tiles and limits for tensors of this device and dtype."""
        key = like.device, like.dtype, precision
        if key not in self.plans:
            from fastvrf._triton import plan, tiles

            card = self.card(like.device)
            if like.dtype == torch.float64:
                table, precision = tiles.PLAIN, "ieee"
            else:
                table = tiles.read_table(card, precision)
            self.plans[key] = plan.Plan(table, precision, card.processors, 0)
        found = self.plans[key]
        # The callers' half leaves an eighth each: pairs of points and of draws, z, a sum's parts.
        return found._replace(
            processors=self.processors or found.processors, scratch=self.workspace // 8
        )

    def forget_plans(self) -> None:
        """Read the tiles again at the next launch."""
        self.plans.clear()

    def limited(self, processors: int, workspace: int) -> Self:
        """A copy that splits and cuts a small problem as this one does a large one."""
        other = copy.copy(self)
        other.processors = processors
        other.workspace = workspace
        return other

    def capturing(self, device: torch.device) -> bool:
        """Whether a CUDA graph is capturing the device's current stream."""
        with torch.cuda.device(device):
            return torch.cuda.is_current_stream_capturing()

    def synchronize(self, device: torch.device) -> None:
        """Wait for the device. Once a kernel has faulted, this raises until the process ends."""
        torch.cuda.synchronize(device)

    def features(
        self, x: Tensor, feature_map: FeatureMap, precision: str, passes: int = 1
    ) -> Features:
        from fastvrf.backends.cuda.features import CudaFeatures
        from fastvrf.backends.cuda.hadamard import HadamardFeatures

        kind = CudaFeatures if isinstance(feature_map.draws, Tensor) else HadamardFeatures
        return kind(self.plan(x, precision), x, feature_map)

    def pairs(self, x: Tensor, x2: Tensor | None, precision: str) -> Pairs:
        from fastvrf.backends.cuda.pairs import CudaPairs

        return CudaPairs(self.plan(x, precision), x, x2)

    def inner(self, a: Tensor, b: Tensor | None, precision: str) -> Tensor:
        from fastvrf._triton.product import product

        return product(self.plan(a, precision), a, (a if b is None else b).mT, symmetric=b is None)

    def solve(
        self,
        gram: Tensor,
        y: Tensor,
        ridge: Tensor,
        mask: Tensor | None,
        jitter: float,
        keep_factor: bool,
    ) -> Solution:
        return self.solver.solve(gram, y, ridge, mask, jitter, keep_factor)

    def substitute(self, factor: Tensor, y: Tensor) -> Tensor:
        return self.solver.substitute(factor, y)

    def solve_triangular(self, triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
        return triangular.solve_triangular(triangle, y, upper)


def _why_no_card(device: torch.device | None) -> str | None:
    """Why the kernels cannot run on this card, or on any for None; None if they can."""
    if torch.version.hip is not None:
        return "this torch is built for ROCm, and the kernels for NVIDIA cards"
    if torch.version.cuda is None:
        return "no GPU: this torch is built without CUDA"
    if not torch.cuda.is_available():
        return "no GPU: torch finds no CUDA device"
    cards = range(torch.cuda.device_count()) if device is None else [device]
    major, minor = max(torch.cuda.get_device_capability(card) for card in cards)
    if major < 8:
        return f"the card has compute capability {major}.{minor}, and the kernels need 8.0"
    return None


def _why_no_triton() -> str | None:
    """Why Triton cannot compile and launch the kernels; None if it can."""
    try:
        import triton
    except ImportError as error:
        if sys.platform == "win32":
            return "torch has no Triton on Windows"
        return Fault(f"Triton cannot be imported ({error}); run `pip install triton`")
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        cure = "upgrade torch, which brings its own, or run `pip install -U triton`"
        return Fault(f"Triton is at {triton.__version__}, and the kernels need 3.6; {cure}")
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return Fault("Triton needs a C compiler for its launcher; install gcc or clang, or set CC")
    try:
        importlib.import_module("fastvrf._triton.launch")
    except ImportError as error:
        return Fault(f"Triton {triton.__version__} has changed ({error}); upgrade fastvrf")
    return None
