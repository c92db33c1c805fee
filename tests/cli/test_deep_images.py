"""Models and runs keep the rule by which their images became bytes."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from fastvrf.data.io.files import read_tensors
from fastvrf.evaluation.stored_run import HeldOutSplit, RunEvaluator
from fastvrf.runs.folder import load_run
from fastvrf.training.from_flags import resumed_job
from tests.data.test_levels import RAMP, save
from tests.estimators.fixtures import tiny_backbone  # noqa: F401
from tests.training.configs import as_released

CPU = torch.device("cpu")
TRAIN = "train scans --image-size 16 --method protonet --backbone conv4 --way 2 --shot 1"


def answers(result):
    assert result.status == 0, result.err
    return [row[1:] for row in csv.reader(result.out.splitlines()[1:])]


def write_scans(dtype, tops):
    """Classes that differ in brightness alone."""
    for top in tops:
        for index in range(3):
            samples = np.roll(RAMP, index) * top / 255
            save(Path(f"scans/{top}/{index}.tif"), samples.astype(dtype))


@pytest.mark.parametrize(("dtype", "tops"), [("f4", [63, 255]), ("u2", [1023, 4095])])
def test_a_model_scales_a_query_as_it_did_its_examples(fastvrf, tiny_backbone, dtype, tops):  # noqa: F811
    pytest.importorskip("pandas")
    write_scans(dtype, tops)
    assert "accuracy 100.0%" in fastvrf(f"fit scans --backbone {tiny_backbone} --out model").out
    save(Path("same.png"), (RAMP * tops[0] / tops[1]).round().astype("u1"))
    deep, plain = answers(fastvrf(f"predict model scans/{tops[0]}/0.tif same.png"))
    assert deep[0] == plain[0] == str(tops[0])
    assert float(deep[1]) == pytest.approx(float(plain[1]), abs=0.01)


def test_a_model_of_format_1_keeps_its_rule(fastvrf):
    pytest.importorskip("pandas")
    pytest.importorskip("transformers")
    shutil.copy(Path(__file__).parents[1] / "estimators/format-1/pretrained.model", "model")
    save(Path("deep.png"), (16 * RAMP).astype("u2"))
    save(Path("dark.png"), (16 * RAMP / 257).round().astype("u1"))
    deep, dark = answers(fastvrf("predict model deep.png dark.png"))
    assert deep == dark


def test_a_run_keeps_its_rule_for_training_and_scoring(fastvrf):
    def brightest():
        run = load_run(Path("run"))
        splits = [
            RunEvaluator(run, HeldOutSplit(split=s, device=CPU)).tasks
            for s in ("train", "val", "test")
        ]
        resumed = resumed_job(run.config, None, CPU, None, blank=True)
        assert torch.equal(resumed.tasks.inputs, splits[0].inputs)
        return sorted(value for tasks in splits for value in tasks.inputs.amax((1, 2, 3))[::3])

    tops = [100, 200, 1000, 2000, 3000, 4095]
    write_scans("u2", tops)
    assert fastvrf(f"{TRAIN} --queries 1 --steps 1 --no-validate --out run").status == 0
    assert brightest() == [round(top * 255 / 4095) for top in tops]
    for top in tops[:2]:
        shutil.copytree(f"scans/{top}", f"dark/{top}")
    assert fastvrf("fit dark --backbone run --out model").status == 0
    assert '"levels": {"integer": [0.0, 4095.0]}' in read_tensors(Path("model"))[1]["fastvrf-model"]
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(as_released(record, 2)))
    assert brightest() == [round(top / 257) for top in tops]
    for levels in ({"integer": [1, 1]}, {"integer": 3}, {"integer": "ab"}, [0, 1]):
        record["config"]["data"]["levels"] = levels
        Path("run/run.json").write_text(json.dumps(record))
        status, _, err = fastvrf("eval run")
        assert (status, err.count("\n"), "is not a run's record" in err) == (1, 1, True)
