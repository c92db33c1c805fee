"""Files of tensors."""

import json

import pytest
import safetensors.torch
import torch

from fastvrf.data.io.files import read_tensors


def test_only_a_run_of_the_first_release_may_lack_a_checksum(tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.torch.save_file({"x": torch.ones(2)}, path)
    (tmp_path / "run.json").write_text(json.dumps({"format": 2}))
    assert read_tensors(path)[0]["x"].tolist() == [1, 1]
    (tmp_path / "run.json").write_text(json.dumps({"format": 5}))
    with pytest.raises(ValueError, match="checksum"):
        read_tensors(path)
