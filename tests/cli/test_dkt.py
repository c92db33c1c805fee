from pathlib import Path

import pytest
from PIL import Image

from fastvrf.evaluation import scoring
from fastvrf.evaluation.figures import canvas
from tests.data import layouts

BRIEFLY = "--data sets --out run --steps 2 --tasks 1"


def drawn(fastvrf, command):
    assert fastvrf(f"plot {command} --out figure.png").out == "Wrote figure.png\n"
    with Image.open("figure.png") as picture:
        return picture.size


def test_periodic_functions_get_an_honest_band(fastvrf):
    fastvrf(
        "train periodic --method dkt --out run --steps 400 --tasks 4 --no-validate --json"
    ).json()
    result = fastvrf("eval run --episodes 50 --json").json()
    assert result["mse"] < 0.5
    assert 88 < result["coverage"] < 100
    assert -0.9 < result["nll"] < 0.3  # the noise alone gives -0.88, and a constant 2.1
    assert (
        "the 95% band holds" in fastvrf("eval run --dataset periodic-out-of-range --episodes 2").out
    )
    fastvrf("train periodic --method feature-transfer --out rival --steps 2 --no-validate")
    assert "coverage" not in fastvrf("eval rival --episodes 2 --json").json()
    width, height = drawn(fastvrf, "bands run rival")
    assert height > 0.6 * width  # two ranges, by two runs
    assert "calibration is for classes" in fastvrf("eval run --calibrate").err
    assert "calibration is for classes" in fastvrf("plot reliability run --out a.png").err
    assert "train it with --latent 2" in fastvrf("plot latent run --out a.png").err


@pytest.mark.parametrize("split", ["test", "val"])
def test_a_temperature_is_fitted_on_other_tasks_of_validation_classes(fastvrf, monkeypatch, split):
    name, seen, predictions = layouts.embeddings(Path("sets")), [], scoring.predictions

    def recording(model, tasks, shape, episodes, seed):
        seen.append((tasks.split, episodes))
        return predictions(model, tasks, shape, episodes, seed)

    fastvrf(f"train {name} {BRIEFLY} --method dkt --way 2 --queries 1 --no-validate --json").json()
    monkeypatch.setattr(scoring, "predictions", recording)
    result = fastvrf(f"eval run --split {split} --calibrate --episodes 9 --json").json()
    assert seen == [(split, range(9)), ("val", range(9, 18)), (split, range(9))]
    assert result["ece"] < result["ece_uncalibrated"]
    assert result["temperature"] < 1


def test_the_latent_plot_has_one_color_for_each_class(fastvrf, monkeypatch):
    name, figures = layouts.embeddings(Path("sets")), []
    fastvrf(f"train {name} {BRIEFLY} --method dkt --latent 2 --way 2 --queries 1 --no-validate")
    monkeypatch.setattr(canvas, "save", lambda figure, path: figures.append(figure))
    fastvrf("plot latent run --out figure.png")
    [dots] = figures[0].axes[0].collections
    assert list(dots.colorbar.get_ticks()) == [0, 1, 2, 3, 4]
    assert len({dots.to_rgba(number) for number in range(5)}) == dots.cmap.N == 5


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (layouts.cub, "--method dkt --latent 2"),
        pytest.param(layouts.cub, "--method dkt --backbone resnet10", marks=pytest.mark.full),
        (layouts.mini_imagenet, "--method baseline++ --inner-steps 3 --image-size 32"),
        (layouts.mini_imagenet_cub, "--method relationnet"),
    ],
)
def test_photographs_run_end_to_end(fastvrf, layout, options):
    name = layout(Path("sets"))
    fastvrf(
        f"train {name} {BRIEFLY} {options} --way 2 --shot 1 --queries 1 --no-validate --json"
    ).json()
    result = fastvrf("eval run --way 5 --episodes 3 --calibrate --json").json()
    assert result.items() >= {"dataset": name, "way": 5, "queries": 2}.items()
    assert 0 <= result["ece"] <= 100
    if "--latent" in options:
        drawn(fastvrf, "latent run")
        drawn(fastvrf, "reliability run --episodes 3")
        assert "regression on one variable" in fastvrf("plot bands run --out a.png").err


@pytest.mark.parametrize(
    "options",
    [
        "--method dkt",
        "--method dkt --covariance rbf --latent 2",
        pytest.param("", marks=pytest.mark.full),
    ],
)
def test_head_pose_runs_end_to_end(fastvrf, options):
    layouts.qmul(Path("sets"), train=["AnnGrey"])
    fastvrf(f"train qmul {BRIEFLY} {options} --no-validate --json").json()
    result = fastvrf("eval run --episodes 3 --json").json()
    assert (result["queries"], "coverage" in result) == (14, bool(options))
    assert result["mse"] < 1
    if "--latent" in options:
        drawn(fastvrf, "latent run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method dkt --covariance gauss", "or one of bncossim"),
        ("--covariance rbf", "--covariance is for --method dkt, not metavrf"),
        ("--adapt-variance", "--adapt-variance is for --method dkt, not metavrf"),
        ("--method dkt --spectra 3", "--spectra is for --method metavrf, not dkt"),
        ("--method dkt --latent 0", "--latent is 0"),
    ],
)
def test_a_mistake_is_named(fastvrf, options, message):
    assert message in fastvrf(f"train periodic --out run {options}").err
