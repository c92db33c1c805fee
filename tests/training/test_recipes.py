import json
import tomllib
from dataclasses import asdict
from importlib.resources import files

import pytest

from fastvrf.data.datasets import DATASETS
from fastvrf.errors import InputError
from fastvrf.methods import recipes
from fastvrf.methods.registry import METHODS, require_heeded
from fastvrf.methods.spec import ModelSpec
from fastvrf.runs.config import Config, TrainingConfig
from tests.training.configs import recipe

FILES = {path.stem: path for path in files(recipes).rglob("*.toml")}


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("dataset", DATASETS)
def test_every_data_set_has_both_presets_for_every_method(dataset, preset):
    for method in METHODS:
        config = recipe(dataset, preset, method=method)
        assert Config.from_json(json.loads(json.dumps(asdict(config)))) == config
        assert config.data.input_shape == DATASETS[dataset].input_shape


def test_there_is_one_file_for_each_data_set():
    others = {"common", "embeddings", "folder", "groups", "own-classes", "own-groups"}
    assert FILES.keys() == {*DATASETS, *others}


@pytest.mark.parametrize("name", FILES)
def test_every_value_is_read_and_a_methods_options_are_in_its_own_table(name):
    general = {*ModelSpec.names(), *TrainingConfig.names()}
    presets = tomllib.loads(FILES[name].read_text("utf-8"))
    presets.pop("based_on", None)
    for table in presets.values():
        assert table.keys() <= general | METHODS.keys()
        for method in table.keys() & METHODS.keys():
            assert table[method].keys() <= general | {*METHODS[method].Options.names()}


@pytest.mark.parametrize(
    ("dataset", "steps", "batch_size", "backbone", "dropout"),
    [
        ("sine", 20_000, 25, "mlp", 0.0),
        ("omniglot", 100_000, 6, "conv4-256", 0.1),
        ("cifar-fs", 100_000, 6, "conv4-256", 0.5),
        ("mini-imagenet", 200_000, 8, "conv5-256", 0.5),
    ],
)
def test_the_paper_preset_is_metavrfs_appendix_d(dataset, steps, batch_size, backbone, dropout):
    expected = {"steps": steps, "batch_size": batch_size, "backbone": backbone, "dropout": dropout}
    expected |= {"optimizer": "adamw", "weight_decay": 0, "schedule": "constant"}
    expected |= {"learning_rate": 1e-4, "bases": 512, "kl_weight": 1, "context": "cell"}
    expected |= {"turns": 1, "augment": False, "focus": False, "see_targets": False}
    expected |= {"prototypes": False}
    config = recipe(dataset, "paper")
    values = vars(config.model) | config.model.options | vars(config.training)
    assert values.items() >= expected.items()


def test_a_preset_gives_way_to_the_users_options():
    assert recipe("omniglot").training.turns == 3
    assert recipe("omniglot", queries=1).training.turns == 2
    assert recipe("omniglot", minutes=1.0).training.steps is None
    assert recipe("omniglot", "paper", steps=7, bases="64").model.options["bases"] == 64
    assert recipe("sine", infer=False).model.options["spectra"] == 1
    with pytest.raises(InputError, match="turns is 5; it must be from 1 to 3"):
        recipe("omniglot", turns=5)
    with pytest.raises(InputError, match="preset is 'best'; it must be one of default, paper"):
        recipe("omniglot", "best")


def test_an_option_of_another_method_is_refused():
    require_heeded(METHODS["protonet"], {"way": 5})
    with pytest.raises(InputError, match="bases is for method metavrf, not protonet"):
        require_heeded(METHODS["protonet"], {"bases": "64"})
