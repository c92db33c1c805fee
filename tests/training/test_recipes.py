from dataclasses import asdict
from importlib.resources import files

import pytest

from fastvrf.data.datasets import DATASETS
from fastvrf.errors import InputError
from fastvrf.methods.registry import METHODS
from fastvrf.runs.config import Config
from fastvrf.training import recipes
from fastvrf.training.recipes import recipe, require_heeded
from fastvrf.training.resume import require_agreement


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("dataset", DATASETS)
def test_every_data_set_has_both_presets_for_every_method(dataset, preset):
    for method in METHODS:
        config = recipe(dataset, preset, method=method)
        assert Config.from_record(asdict(config)) == config
        assert config.input_shape == DATASETS[dataset].input_shape


def test_there_is_one_file_for_each_data_set():
    books = {path.stem for path in files(recipes).rglob("*.toml")}
    assert books == {
        *DATASETS,
        "common",
        "embeddings",
        "folder",
        "groups",
        "own-classes",
        "own-groups",
    }


@pytest.mark.parametrize(
    ("dataset", "steps", "tasks", "backbone", "dropout"),
    [
        ("sine", 20_000, 25, "mlp", 0.0),
        ("omniglot", 100_000, 6, "conv4-256", 0.1),
        ("cifar-fs", 100_000, 6, "conv4-256", 0.5),
        ("mini-imagenet", 200_000, 8, "conv5-256", 0.5),
    ],
)
def test_the_paper_preset_is_metavrfs_appendix_d(dataset, steps, tasks, backbone, dropout):
    expected = {"steps": steps, "tasks": tasks, "backbone": backbone, "dropout": dropout}
    expected |= {"optimiser": "adamw", "weight_decay": 0, "schedule": "constant"}
    expected |= {"learning_rate": 1e-4, "bases": 512, "kl_weight": 1, "context": "cell"}
    expected |= {"turns": 1, "augment": False, "focus": False, "see_targets": False}
    expected |= {"prototypes": False}
    assert asdict(recipe(dataset, "paper")).items() >= expected.items()


def test_a_preset_gives_way_to_the_users_options():
    assert recipe("omniglot").turns == 3
    assert [recipe("cifar-fs", bases=d).prototypes for d in ("exact", 64)] == [True, False]
    assert not recipe("omniglot").prototypes
    assert recipe("omniglot", queries=1).turns == 2
    assert recipe("omniglot", minutes=1.0).steps is None
    assert recipe("omniglot", "paper", steps=7, bases="64").bases == 64
    with pytest.raises(InputError, match="turns is 5; it must be from 1 to 3"):
        recipe("omniglot", turns=5)
    with pytest.raises(InputError, match="preset is 'best'; it must be one of default, paper"):
        recipe("omniglot", "best")


def test_a_run_of_an_earlier_default_recipe_still_resumes_under_that_preset():
    earlier = recipe("cifar-fs", backbone="conv4-256", focus=True, prototypes=False)
    require_agreement(earlier, "cifar-fs", "default", {})
    with pytest.raises(InputError, match="paper"):
        require_agreement(earlier, "cifar-fs", "paper", {})
    with pytest.raises(InputError, match="backbone is res6"):
        require_agreement(earlier, "cifar-fs", "default", {"backbone": "res6"})


def test_an_option_of_another_method_is_refused():
    require_heeded(METHODS["protonet"], {"way": 5, "bases": None})
    with pytest.raises(InputError, match="bases is for method metavrf, not protonet"):
        require_heeded(METHODS["protonet"], {"bases": "64"})
