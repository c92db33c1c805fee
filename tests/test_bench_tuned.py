"""The tuned rival is given its best form, and every form computes the same."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from bench.rivals import tuned
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.problems import Cell, Workload, job_inputs


class InnerSizes(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.addmm:
            self.seen.add(args[1].shape[1])
        return function(*args, **(kwargs or {}))


def inner_size(run):
    with InnerSizes() as sizes:
        run()
    (size,) = sizes.seen
    return size


@pytest.mark.parametrize(
    ("device", "faster", "in_float32", "in_tf32"),
    [("cpu", 16, 9, 9), ("cuda", 16, 16, 16), ("cuda", 9, 9, 16)],
)
def test_padding(monkeypatch, device, faster, in_float32, in_tf32):
    monkeypatch.setattr(
        tuned, "estimate_seconds", lambda run, *_: 1 if inner_size(run) == faster else 2
    )
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    inputs = job_inputs(Cell("train", Workload("tiny", 2, 5, 4, 8, 32, 2)), "cpu")
    rival = tuned.Tuned("train", inputs)
    rival.device = device
    for run, size in ((rival.eager(), in_float32), (rival.compiled("TF32"), in_tf32)):
        assert inner_size(run) == size
        torch.testing.assert_close(run(), jobs.plain("train", inputs)(), atol=1e-4, rtol=1e-4)


def test_on_a_gpu_the_compiler_is_free_to_fuse_the_bias_of_a_gram():
    graphs = []
    inputs = job_inputs(Cell("gram", Workload("tiny", 2, 5, 4, 8, 32)), "cpu")
    rival = tuned.Tuned("gram", inputs, lambda graph, _: graphs.append(graph.code) or graph)
    rival.device = "cuda"
    torch.testing.assert_close(rival.compiled("float32")(), jobs.plain("gram", inputs)())
    (code,) = graphs
    assert "baddbmm" not in code


def test_the_tf32_flag_is_put_back_after_an_error():
    with pytest.raises(RuntimeError, match="tf32"), tuned.tf32(True):
        raise RuntimeError(torch.backends.cuda.matmul.fp32_precision)
    assert not torch.backends.cuda.matmul.allow_tf32
