import math
from dataclasses import replace

import pytest
import torch
from scipy import stats

from fastvrf.data import TaskShape, load_dataset
from fastvrf.data.datasets import qmul
from fastvrf.errors import InputError
from tests.data import layouts


def load(name, split, data=None):
    return load_dataset(name, split, data=data)


def test_periodic_functions_have_the_papers_distribution():
    tasks, shape = load("periodic", "test"), TaskShape(1, 5, 20)
    noisy, clean = (t.sample(shape, 0, range(1000)) for t in (tasks, replace(tasks, noise=0.0)))
    basis = torch.cat([clean.query_x.sin(), clean.query_x.cos()], -1)
    weights = torch.linalg.lstsq(basis, clean.query_y).solution
    torch.testing.assert_close(basis @ weights, clean.query_y, atol=1e-4, rtol=0)
    cosine, sine = weights.squeeze(-1).T
    for values, law in [
        (sine.hypot(cosine), stats.uniform(0.1, 4.9)),
        (sine.atan2(cosine), stats.uniform(0, math.pi)),
        (noisy.query_x, stats.uniform(-5, 10)),
        (noisy.query_y - clean.query_y, stats.norm(0, 0.1)),
    ]:
        assert stats.kstest(values.flatten(), law.cdf).pvalue > 1e-3
    assert tasks.test_queries == 195


def test_out_of_range_trains_alike_and_is_scored_further_out():
    assert load("periodic-out-of-range", "train") == load("periodic", "train")
    for split in ("val", "test"):
        episode = load("periodic-out-of-range", split).sample(TaskShape(1, 5, 5), 0, range(200))
        for x in (episode.support_x, episode.query_x):
            assert stats.kstest(x.flatten(), stats.uniform(-5, 15).cdf).pvalue > 1e-3


def test_a_pose_task_is_one_subject_at_every_yaw_and_the_target_is_its_tilt(tmp_path):
    tasks = load(layouts.qmul(tmp_path), "train", tmp_path)
    bands = tasks.embedded(lambda x: (255 * x[:, 0, [0, 60, 90], 0]).round())
    episode = bands.sample(TaskShape(1, 5, tasks.test_queries), 0, range(3000))
    tilt, yaw, subject = torch.cat([episode.support_x, episode.query_x], 1).unbind(-1)
    targets = torch.cat([episode.support_y, episode.query_y], 1)
    torch.testing.assert_close(targets, (tilt[..., None] - 90) / 30)
    assert yaw.sort().values.eq(10 * torch.arange(19)).all()
    assert len(yaw[:, 0].unique()) == 19
    assert subject.unique(dim=0).tolist() == [[0] * 19, [5] * 19]
    assert targets.square().mean() == pytest.approx(0.178, abs=0.01)
    ordered = (tilt.gather(1, yaw.argsort()) - 90) / 10  # a sinusoid of frequency 1, rounded
    residual = ordered[:, 2:] + ordered[:, :-2] - 2 * math.cos(1) * ordered[:, 1:-1]
    assert residual.abs().max() <= 1 + math.cos(1)
    with pytest.raises(InputError, match=r"19 frames.*shot=5.*queries=15"):
        tasks.check(TaskShape(1, 5, 15))


def test_subjects_are_the_published_ones_unless_all_are_renamed():
    published = qmul.default_split(["JonGrey", "JackGrey", *"abcdef"])
    assert [len(set(names)) for names in published.values()] == [24, 5]
    assert set(published["train"]).isdisjoint(published["test"])
    assert qmul.default_split("gfedcba") == {"train": list("ab"), "test": list("cdefg")}


def test_the_users_lists_of_subjects_are_followed_and_checked(tmp_path):
    name, lists = layouts.qmul(tmp_path), tmp_path / "qmul"
    assert load(name, "val", tmp_path).names == ["AnnGrey", "BobGrey"]
    (lists / "val.txt").write_text("Bob\n")
    with pytest.raises(InputError, match="'BobGrey' is in both the train and val splits"):
        load(name, "val", tmp_path)
    (lists / "train.txt").write_text("Ann\n")
    assert load(name, "val", tmp_path).names == ["BobGrey"]
    next(tmp_path.rglob("BobGrey/*_070_100.ras")).unlink()
    with pytest.raises(InputError, match=r"expected BobGrey/\*_070_100\.ras"):
        load(name, "val", tmp_path)
    (lists / "test.txt").unlink()
    with pytest.raises(InputError, match=r"must be train\.txt, test\.txt"):
        load(name, "train", tmp_path)
