"""The MetaVRF paper's experiments by command: variants, data sets, comparisons and figures."""

import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
from matplotlib.colors import to_rgb
from PIL import Image
from scipy import stats

from fastvrf.cli import main
from fastvrf.evaluation.figures import canvas
from fastvrf.evaluation.figures.curves import plot_learning_curves
from fastvrf.evaluation.stored_run import HeldOutSplit, RunEvaluator
from fastvrf.runs.folder import load_run
from tests.data import layouts

SINES = {
    "three": "--shot 3 --bases 16",
    "five": "--bases 64",
    "fixed": "--bases 16 --no-infer",
    "maml": "--method maml",
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, options in SINES.items():
        command = f"train sine --steps 4 --tasks 2 --validations 2 {options}".split()
        assert main([*command, "--out", str(folder / name)]) == 0
    return folder


@pytest.fixture
def runs(fastvrf, trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)


@pytest.fixture
def drawn(monkeypatch):
    figures, save = [], canvas.save
    monkeypatch.setattr(canvas, "save", lambda f, path: figures.append(f) or save(f, path))
    return figures


def legend(figure):
    [only] = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    return [text.get_text() for text in only.get_texts()]


def evaluator_of(run, episodes):
    return RunEvaluator(
        load_run(Path(run)), HeldOutSplit(episodes=episodes, device=torch.device("cpu"))
    )


@pytest.mark.parametrize(
    ("write", "preset"),
    [
        *product(
            [layouts.cifar_fs, layouts.mini_imagenet, layouts.embeddings], ["default", "paper"]
        ),
        (layouts.photos, "default"),
    ],
)
def test_each_data_set_trains_and_is_scored(fastvrf, tmp_path, write, preset):
    (tmp_path / "sets").mkdir()
    dataset = write(tmp_path / "sets")
    shape = "--way 3 --shot 1 --queries 1 --tasks 1 --steps 2 --validations 1"
    trained = fastvrf(f"train '{dataset}' --data sets --out run --preset {preset} {shape} --json")
    assert trained.json()["steps"] == 2
    result = fastvrf("eval run --way 5 --episodes 3 --json").json()
    assert (result["split"], result["way"]) == ("test", 5)
    assert 0 <= result["accuracy"] <= 100


@pytest.mark.parametrize("method", ["metavrf", "maml"])
def test_a_transductive_test_is_labeled_and_lets_queries_see_each_other(fastvrf, data, method):
    shape = "--way 3 --queries 1 --steps 2 --no-validate"
    assert fastvrf(f"train omniglot --data data --out run --method {method} {shape}").status == 0
    assert "TRANSDUCTIVE" in fastvrf("eval run --transductive --episodes 2 --queries 2").out
    evaluator = evaluator_of("run", 2)
    evaluator.model.make_transductive()
    x, y, query, _ = evaluator.tasks.sample(evaluator.shape(queries=2), 0, range(1))
    few, every = (evaluator.model.predict(x, y, some)[:, :2] for some in (query[:, :2], query))
    assert not torch.allclose(few, every, rtol=1e-3)


def test_any_model_is_scored_exactly_or_with_several_samples(fastvrf, runs):
    def mse(options):
        return fastvrf(f"eval three --episodes 40 --json {options}").json()["mse"]

    exact = mse("--bases exact")
    assert mse("--bases 65536") == pytest.approx(exact, rel=0.02)
    assert mse("--samples 8") < mse("")
    assert "8 × 16 random features" in fastvrf("eval three --samples 8 --episodes 2").out


def test_hadamard_draws_serve_any_trained_model_and_training(fastvrf, runs):
    def scored(options):
        return fastvrf(f"eval {options} --episodes 40 --json").json()

    exact, many = scored("three --bases exact"), scored("three --bases 65536 --hadamard")
    assert many["mse"] == pytest.approx(exact["mse"], rel=0.02)
    assert scored("three --hadamard")["mse"] != scored("three")["mse"]
    fastvrf("train sine --out run --steps 2 --tasks 2 --bases 70 --hadamard")
    assert load_run(Path("run")).model.head.lengths.shape == (70,)
    assert "70 Hadamard features" in fastvrf("eval run --episodes 2").out
    others = scored("run --no-hadamard"), scored("run --bases exact"), exact
    assert many["hadamard"]
    assert not any(result["hadamard"] for result in others)


def test_compare_pairs_the_same_episodes(fastvrf, runs):
    first, second = fastvrf("compare five fixed --episodes 30 --json").json()["results"]
    assert first["mse"] == fastvrf("eval five --episodes 30 --json").json()["mse"]
    assert (first["difference"], first["difference_ci95"]) == (0, 0)
    a, b = ((t := evaluator_of(run, 30)).score(t.shape()).each for run in ("five", "fixed"))
    assert second["difference"] == pytest.approx(second["mse"] - first["mse"])
    assert second["difference_ci95"] == pytest.approx(1.96 * stats.sem(b - a))
    shutil.move("fixed", "[bold]")
    table = fastvrf("compare five [bold] --shot 2 --shot 5 --episodes 30").out
    assert f"({second['difference']:+.4f} ± {second['difference_ci95']:.4f})" in table
    assert all(text in table for text in ("[bold]", "2-shot", "5-shot"))


def test_fits_put_each_run_at_its_shot(fastvrf, runs, drawn):
    assert fastvrf("plot fits three five maml --functions 1 --out new/fits.png").status == 0
    assert [axes.get_title() for axes in drawn[0].axes] == ["3-shot", "5-shot"]
    assert legend(drawn[0]) == ["true function", "examples", "metavrf", "maml"]
    assert [len(axes.lines) for axes in drawn[0].axes] == [3, 4]
    _, support, fit, _ = drawn[0].axes[1].lines
    x, y, query = (
        torch.tensor(v).view(1, -1, 1).float() for v in (*support.get_data(), fit.get_xdata())
    )
    expected = load_run(Path("five")).model.predict(x, y, query).flatten().tolist()
    assert list(fit.get_ydata()) == pytest.approx(expected, abs=1e-3)
    colors = {color for _, color in Image.open("new/fits.png").convert("RGB").getcolors(2**20)}
    assert tuple(round(255 * part) for part in to_rgb("C1")) in colors


def test_runs_with_one_label_make_one_line_against_their_bases(fastvrf, runs, drawn):
    assert fastvrf("plot bases five three fixed --episodes 20 --out a.svg").status == 0
    [axes] = drawn[0].axes
    assert legend(drawn[0]) == ["metavrf", "fixed features"]
    scores = [
        fastvrf(f"eval {run} --shot 5 --episodes 20 --json").json() for run in ("three", "five")
    ]
    line = axes.containers[0][0]
    assert line.get_xydata().tolist() == [[score["bases"], score["mse"]] for score in scores]
    fastvrf("plot bases five --bases 8 --bases exact --label '_$a$' --episodes 5 --out a.pdf")
    assert legend(drawn[1]) == [r" _\$a\$, exact", r" _\$a\$"]


def test_an_exact_run_is_swept_over_bases(fastvrf, drawn):
    fastvrf("train sine --out run --steps 1 --tasks 1 --no-validate")
    assert fastvrf("plot bases run --episodes 2 --out a.svg").status == 0
    [axes] = drawn[0].axes
    assert legend(drawn[0]) == ["metavrf, exact", "metavrf"]
    assert list(axes.containers[0][0].get_xdata()) == [16, 64, 256, 1024, 4096]


def test_compare_refuses_runs_whose_copies_of_a_data_set_differ(fastvrf, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        layouts.cifar_fs(tmp_path / name)
    Path("b/cifar_fs/cifar100/data/test_0/0.png").unlink()
    for name in "ab":
        shape = "--way 2 --shot 1 --queries 1 --steps 1 --no-validate"
        assert fastvrf(f"train cifar-fs --data {name} --out run-{name} {shape}").status == 0
    assert "different copies of cifar-fs" in fastvrf("compare run-a run-b").err
    assert fastvrf("compare run-a run-b --data a --episodes 2").status == 0


def test_shapes_vary_the_way_and_the_shot(fastvrf, data, drawn):
    fastvrf("train omniglot --data data --out run --way 3 --queries 1 --steps 2 --no-validate")
    assert fastvrf("plot shapes run --way 2 --way 4 --shot 1 --episodes 3 --out a.png").status == 0
    ways, shots = (axes.containers[0][0].get_xydata().tolist() for axes in drawn[0].axes)
    accuracy = fastvrf("eval run --way 4 --episodes 3 --json").json()["accuracy"]
    assert (ways[1], shots) == ([4, accuracy], [[1, accuracy]])


def test_curves_show_the_loss_and_each_validation(fastvrf, runs, drawn):
    assert fastvrf("plot curves five maml --out a.png").status == 0
    _, validations = drawn[0].axes
    assert legend(drawn[0]) == ["five", "maml"]
    assert [list(bars[0].get_xdata()) for bars in validations.containers] == [[2, 4], [2, 4]]
    shutil.copytree("maml", "other/five")
    assert fastvrf("plot curves five other/five --out a.svg").status == 0
    assert legend(drawn[1]) == ["five", "other/five"]


@pytest.mark.parametrize(("last", "scale"), [(1, "linear"), (1e-3, "log"), (-1, "linear")])
def test_only_a_loss_that_falls_far_is_drawn_on_a_log_axis(last, scale):
    records = [{"step": step, "losses": {"all": x}} for step, x in enumerate([5, last])]
    assert plot_learning_curves([("a", records)], by_time=False).axes[0].get_yscale() == scale


def test_accuracy_and_error_are_not_drawn_on_one_axis(fastvrf, runs):
    metrics = Path("maml/metrics.jsonl")
    metrics.write_text(metrics.read_text().replace("mse", "accuracy"))
    assert "scored by accuracy and mse" in fastvrf("plot curves five maml --out a.png").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval five --bases many", "--bases is 'many'; it must be a whole number, or exact"),
        ("eval five --bases exact --samples 2", "the exact limit draws nothing"),
        ("eval five --bases exact --hadamard", "give --hadamard a number of --bases"),
        ("train sine --out run --hadamard", "give --hadamard a number of --bases"),
        ("eval maml --hadamard", "MAML has no random features"),
        ("eval five --samples 0", "--samples is 0"),
        ("eval maml --bases 8", "MAML has no random features"),
        ("eval five --transductive", "this model has none"),
        ("train sine --out run --method maml --context none", "--context is for --method metavrf"),
        ("train sine --out run --method protonet", "needs classes"),
        ("train sine --out run --focus", "--focus infers frequencies from classes"),
        (
            "train sine --out run --no-infer --prior attention",
            "--prior is for inferred frequencies",
        ),
        ("train sine --out run --method dkt --turns 2", "--turns is of no use to dkt"),
        ("plot fits three five --shot 4 --out a.png", "two runs are metavrf in one panel"),
        ("plot fits five --out a.txt", "one of .png, .svg, .pdf"),
        ("plot curves five maml --label one --out a.png", "2 runs but 1 of --label"),
        ("plot bases maml --out a.png", "maml has no random features"),
        ("plot bases five five --episodes 2 --out a.png", "give each a --label"),
        ("train sine --out run --no-validate --validations 2", "not both"),
        ("train sine --out run --no-infer --context cell", "--context is for inferred frequencies"),
        ("compare five nowhere", "nowhere is not a run"),
    ],
)
def test_a_mistake_gets_one_line(fastvrf, runs, command, message):
    status, out, err = fastvrf(command)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
