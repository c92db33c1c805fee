"""Python and ``fastvrf train`` build the same model, and train it to the same weights."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from fastvrf.cli import main
from fastvrf.data import ClassTasks, RegressionTasks, load_dataset
from fastvrf.data.datasets import DATASETS
from fastvrf.methods import MAML, MetaVRF
from fastvrf.methods.recipes import recipe
from fastvrf.methods.registry import METHODS
from fastvrf.nn.backbones import BACKBONES, mlp
from fastvrf.nn.backbones.endings import with_skip
from fastvrf.runs.digests import describe_layers
from fastvrf.training import evaluate, load_model, train
from fastvrf.training.from_flags import new_job
from tests.training.toys import assert_same

CPU = torch.device("cpu")
FILES = {"embeddings": "classes.npz", "groups": "groups.npz", "folder": "photos"}
GENERATED = ("sine", "periodic", "periodic-out-of-range")
REGRESSION = (*GENERATED, "qmul", "groups")
EVERY = [
    (name, preset, method)
    for name in (*DATASETS, *FILES)
    for preset in ("default", "paper")
    for method, kind in METHODS.items()
    if (kind.regresses or name not in REGRESSION)
    and (name, preset) not in (("groups", "paper"), ("folder", "paper"))  # no paper has them
    and (name, preset, method) != ("embeddings", "paper", "maml")  # which has nothing to train
]
FEW = [
    ("sine", "paper", "metavrf"),
    ("sine", "default", "maml"),
    ("periodic", "default", "dkt"),
    ("groups", "default", "feature-transfer"),
    ("omniglot", "default", "metavrf"),
    ("embeddings", "default", "baseline++"),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    random = np.random.default_rng(0)
    x, numbers = random.normal(size=(480, 4)), np.arange(480) % 20
    np.savez(folder / "classes.npz", features=x, labels=numbers)
    np.savez(folder / "groups.npz", features=x, targets=30 * x[:, 0], groups=numbers)
    for number in range(24):
        path = folder / f"photos/{number % 6}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype="u1")).save(path)
    return folder


@pytest.fixture
def dataset(name, files, monkeypatch):
    """The data set's name or path. A benchmark of images gets a few random ones of its shape."""
    if name in FILES:
        return str(files / FILES[name])
    if name not in GENERATED:
        source = DATASETS[name]
        generator = torch.Generator().manual_seed(0)
        x, numbers = torch.rand(12, *source.input_shape, generator=generator), torch.arange(12) % 2
        if source.has_classes:
            tasks = ClassTasks(x, numbers)
        else:
            tasks = RegressionTasks(x, torch.rand(12, generator=generator), numbers)
        monkeypatch.setitem(DATASETS, name, source._replace(load=lambda *_: tasks))
    return name


def in_python(name, preset, method, tasks):
    """What a user writes for the recipe's backbone, with the command's first weights."""
    values = recipe(name, method, preset)
    shape = tasks.origin.find().input_shape
    torch.manual_seed(0)
    backbone = BACKBONES[values["backbone"]](shape, values.get("dropout", 0.0))
    if values.get("skip"):
        backbone = with_skip(backbone, shape)
    return METHODS[method](backbone).prepare(tasks, preset)


@pytest.mark.parametrize(("name", "preset", "method"), EVERY)
def test_the_same_model_is_built(name, preset, method, dataset, monkeypatch):
    """On small stand-ins for the backbones, as the real ones would take minutes."""
    tasks = load_dataset(dataset)
    monkeypatch.setattr("fastvrf.training.from_flags.load_split", lambda *_: tasks)
    for maker in ("fastvrf.methods.factory.BACKBONES", f"{__name__}.BACKBONES"):
        monkeypatch.setattr(maker, {key: narrowed(key) for key in BACKBONES})
    theirs = new_job(dataset, None, {"method": method, "preset": preset}, CPU, None).model
    ours = in_python(name, preset, method, tasks)
    assert ours.options == theirs.options
    assert describe_layers(ours) == describe_layers(theirs)
    assert_same(ours, theirs)


def narrowed(name):
    """A stand-in for one of our backbones, which shows its name and dropout in its layers."""

    def make(shape, dropout):
        network = mlp(shape, dropout) if len(shape) == 1 else mlp((shape[0],), dropout)
        if len(shape) == 3:
            network.insert(0, nn.AdaptiveAvgPool2d(1))
        network.add_module(f"for {name}", nn.Identity())
        return network

    return make


@pytest.mark.parametrize(
    ("name", "preset", "method"),
    [case if case in FEW else pytest.param(*case, marks=pytest.mark.full) for case in EVERY],
)
def test_the_same_weights_are_trained(name, preset, method, dataset, tmp_path):
    few = {"steps": 2, "batch_size": 1, "shot": 1, "queries": 1}
    flags = f"--method {method} --preset {preset} --steps 2 --tasks 1 --shot 1 --queries 1"
    command = ["train", dataset, *flags.split(), "--no-validate", "--device", "cpu"]
    assert main([*command, "--out", str(tmp_path / "command")]) == 0
    tasks = load_dataset(dataset)
    model = in_python(name, preset, method, tasks)
    train(model, tasks, preset=preset, out=tmp_path / "python", progress=False, **few)
    assert_same(model, load_model(tmp_path / "command"))
    ours, theirs = (
        json.loads((tmp_path / run / "run.json").read_text())["config"]
        for run in ("python", "command")
    )
    assert ours["training"] == theirs["training"]
    assert ours["model"]["options"] == theirs["model"]["options"]


def test_a_prepared_model_goes_on_with_a_run_that_has_one_ridge(tmp_path):
    tasks = load_dataset("sine")

    def prepared(**options):
        torch.manual_seed(0)
        return MetaVRF(mlp((1,)), **options).prepare(tasks)

    stored = train(prepared(weigh_ridges=False), tasks, steps=1, out=tmp_path, progress=False)
    model = prepared()
    assert model.head.weigh_ridges
    with pytest.warns(UserWarning, match="has finished"):
        assert_same(train(model, tasks, out=tmp_path, resume=True, progress=False), stored)
    assert not model.options.weigh_ridges


def test_the_preset_of_train_reaches_the_models_options():
    model = train(MetaVRF(mlp((1,))), load_dataset("sine"), preset="paper", steps=1)
    assert (model.head.bases, model.kl_weight, model.head.spectra) == (512, 1.0, 1)
    assert model.head.posterior.cell is not None
    own = train(MetaVRF(mlp((1,)), bases=8), load_dataset("sine"), preset="paper", steps=1)
    assert (own.head.bases, own.kl_weight) == (8, 1.0)


def test_a_model_that_was_built_without_the_preset_is_refused():
    model = MetaVRF(mlp((1,)))
    evaluate(model, load_dataset("sine", "test"), episodes=1)
    with pytest.raises(ValueError, match=r"built with bases='exact'.*prepare\(tasks, 'paper'\)"):
        train(model, load_dataset("sine"), preset="paper", steps=1)
    with pytest.raises(ValueError, match="built with bases='exact'"):
        model.prepare(load_dataset("sine"), "paper")


def test_a_model_that_was_built_without_its_run_is_told_what_to_give(tmp_path):
    tasks = load_dataset("sine")
    train(MAML(mlp((1,)), inner_steps=2), tasks, steps=1, batch_size=1, out=tmp_path)
    with pytest.raises(ValueError, match=r"built with inner_steps=5.*the run has 2"):
        load_model(tmp_path, MAML(mlp((1,))).prepare(tasks))


@pytest.mark.parametrize("name", ["folder"])
def test_a_folder_of_ones_own_has_no_prototypes(name, dataset):
    assert not in_python(name, "default", "metavrf", load_dataset(dataset)).head.prototypes


@pytest.mark.parametrize("prepared", [False, True])
def test_inner_steps_that_are_set_are_trained_with_and_stored(prepared, tmp_path):
    model = MAML(mlp((1,)))
    if prepared:
        model.prepare(load_dataset("sine"))
    model.inner_steps = 2
    train(model, load_dataset("sine"), steps=1, batch_size=1, out=tmp_path)
    assert model.inner_steps == load_model(tmp_path).inner_steps == 2


@pytest.mark.parametrize(("name", "prototypes"), [("omniglot", False), ("cifar-fs", True)])
def test_unset_options_follow_the_data_set(name, prototypes, dataset):
    tasks = load_dataset(dataset)
    backbone = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LazyLinear(4))
    assert MetaVRF(backbone).prepare(tasks).head.prototypes is prototypes
    assert not MetaVRF(backbone, bases=8).prepare(tasks).head.prototypes
    assert MAML(backbone).prepare(tasks).inner_steps == 3
    assert not MetaVRF(backbone.requires_grad_(False)).prepare(tasks).head.prototypes


def test_a_new_model_takes_its_options_from_a_state_dict():
    saved = MetaVRF(mlp((1,))).prepare(load_dataset("sine"), "paper")
    model = MetaVRF(mlp((1,)))
    model.load_state_dict(saved.state_dict())
    assert model.options == saved.options
    assert_same(model, saved)
