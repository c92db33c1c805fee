"""torch's private names are used in one file, and fastvrf works without any of them."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fastvrf import _torch_compat as compat
from tests.ops.absent import EVERY

ROOT = Path(__file__).parents[2]
CUDA_ONLY = {"torch._C:_cuda_getCurrentRawStream"}
# Each of these leaves a route of its own. With every name absent, all calls take the formula.
ROUTES = [
    EVERY,
    "torch._C:_len_torch_dispatch_stack",
    "torch._C:_AutoDispatchBelowAutograd",
    "torch._C:_functorch.is_batchedtensor",
]
OTHERS = [name for name in compat.FOUND if name not in ROUTES]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="each check is a fork")
@pytest.mark.parametrize(
    "names", [ROUTES, pytest.param(OTHERS, marks=pytest.mark.full)], ids=["routes", "others"]
)
def test_the_operators_work_without_each_name(names):
    command = [sys.executable, "-m", "tests.ops.absent", *names]
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_this_torch_has_every_name():
    missing = {name for name, found in compat.FOUND.items() if not found}
    assert missing <= (set() if torch.backends.cuda.is_built() else CUDA_ONLY)


def test_a_constant_result_is_marked_as_torch_marks_it():
    ours, theirs = (lambda: 0), (lambda: 0)
    compat.assume_constant_result(ours)
    assert vars(ours) == vars(torch.compiler.assume_constant_result(theirs))


def test_without_torchs_proofs_an_export_trusts_only_plain_truths(monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    monkeypatch.setitem(sys.modules, "torch.fx.experimental.symbolic_shapes", None)
    assert [compat.always(condition) for condition in (True, False, object())] == [
        True,
        False,
        False,
    ]


def private_names(source):
    """Those reached from an import of torch, in generated code too, and those that tensors have."""
    nodes, roots = list(ast.walk(ast.parse(source))), {"torch"}
    paths = re.findall(r"\btorch(?:\.\w+)+", source)
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
            path = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
            if path.partition(".")[0] == "torch":
                roots.add(alias.asname or alias.name)
                paths.append(path)
    members = {*dir(torch.Tensor), *dir(torch.ops.aten.neg.default), "_dynamo_marked_constant"}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            owner = ast.unparse(node.value)
            if owner.partition(".")[0] in roots or (node.attr in members and owner != "self"):
                paths.append(f".{node.attr}")
    return {path for path in paths if re.search(r"\._(?!_)", path)}


@pytest.mark.parametrize(
    "source",
    [
        "torch._C._has_storage(x)",
        "from torch.nn.modules.batchnorm import _BatchNorm",
        "from torch.autograd import forward_ad as ad; ad._current_level",
        "x._is_view()",
        "operator._schema",
        "code = 'torch.cuda._exchange_device(0)'",
    ],
)
def test_a_private_name_is_noticed(source):
    assert private_names(source)


def test_no_other_file_uses_a_private_name():
    files = [*ROOT.glob("fastvrf/**/*.py"), *ROOT.glob("kernels/**/*.py")]
    used = {str(f.relative_to(ROOT)): private_names(f.read_text(encoding="utf-8")) for f in files}
    del used[str(Path("fastvrf/_torch_compat.py"))]
    assert {file: names for file, names in used.items() if names} == {}
