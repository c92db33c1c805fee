"""A stream counts every row once. ``streaming_processes.py`` has the cases of several processes."""

import copy
import os
import pickle
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import patch

import pytest
import torch

from fastvrf.nn import RandomFeatures, StreamingRidge
from tests.nn.test_streaming_ridge import rows
from tests.ops.problems import assert_same
from tests.releases.second import FOLDER


def fitted_to(features, *batches):
    model = StreamingRidge(features, 0.3)
    for batch in batches:
        model.update(*batch)
    return model


def assert_same_rows(model, expected):
    query = rows(5)[0]
    assert model.count == expected.count
    assert_same((model(query), model.variance(query)), (expected(query), expected.variance(query)))


def test_threads_add_predict_merge_and_save_at_once():
    features, batch = RandomFeatures(3, 200).double(), rows(100)
    model, one = fitted_to(features, batch), fitted_to(features, batch)

    def work(turn):
        model.merge(fitted_to(features, batch)) if turn % 4 == 0 else model.update(*batch)
        if turn % 8 == 0:
            model(batch[0])
        return model.state_dict()

    with ThreadPoolExecutor(8) as pool:
        states = list(pool.map(work, range(64)))
    assert_same_rows(model, fitted_to(features, *[batch] * 65))
    for state in states:
        assert_same(state["own.moments"], one.own.moments * state["own.count"] / 100)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("size", [300, 2500], ids=["one block", "several"])
def test_an_interrupted_batch_is_added_whole_or_not_at_all(size):
    features, batch = RandomFeatures(3, 512).double(), rows(size)
    model, one = fitted_to(features, batch), fitted_to(features, batch)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for milliseconds in range(1, 12):
            with pytest.raises(KeyboardInterrupt):
                update_until_interrupted(model, batch, milliseconds / 1000)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    batches, rest = divmod(model.count, size)
    assert rest == 0
    *sums, sketches = one.own.buffers()
    expected = [batches * each for each in sums] + [sketches * torch.tensor([1, batches])]
    assert_same(list(model.own.buffers()), expected)


def update_until_interrupted(model, batch, seconds):
    signal.setitimer(signal.ITIMER_REAL, seconds)
    while True:
        model.update(*batch)


def loaded(model):
    other = StreamingRidge(model.features)
    other.load_state_dict(model.state_dict())
    return other


@pytest.mark.parametrize(
    "duplicate",
    [loaded, copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))],
    ids=["state_dict", "copy", "deepcopy", "pickle"],
)
@pytest.mark.parametrize("into", ["a copy", "the original", "an empty model"])
def test_merging_counts_the_rows_of_a_common_start_once(duplicate, into):
    features, batches = RandomFeatures(3, 16).double(), [rows(20, c) for c in (1, 2, 3, 2)]
    base = fitted_to(features, *batches[:2])
    first, second, unchanged = (duplicate(base) for _ in range(3))
    first.update(*batches[2])
    second.update(*batches[3])
    assert first.state_dict().keys() == base.state_dict().keys()
    total = {"a copy": first, "the original": base, "an empty model": fitted_to(features)}[into]
    for other in (unchanged, first, second):
        if other is not total:
            total.merge(other)
    assert_same_rows(total, fitted_to(features, *batches))


def test_a_model_merges_copies_of_itself_round_after_round():
    features, batches = RandomFeatures(3, 16).double(), [rows(10) for _ in range(5)]
    total = fitted_to(features, batches[0])
    for pair in (batches[1:3], batches[3:]):
        for worker, batch in [(loaded(total), batch) for batch in pair]:
            worker.update(*batch)
            total.merge(worker)
    assert_same_rows(total, fitted_to(features, *batches))


def test_rows_that_cannot_be_told_apart_are_refused():
    features, batches = RandomFeatures(3, 16).double(), [rows(10) for _ in range(3)]
    total, worker = (fitted_to(features, batch) for batch in batches[:2])
    total.merge(worker)
    worker.update(*batches[2])
    for model in (total, loaded(total)):
        with pytest.raises(ValueError, match="cannot count once"):
            model.merge(worker)
        assert_same_rows(model, fitted_to(features, *batches[:2]))


def test_merging_a_model_again_adds_nothing():
    features, batches = RandomFeatures(3, 16).double(), [rows(10) for _ in range(3)]
    total, worker = (fitted_to(features, batch) for batch in batches[:2])
    earlier = loaded(total)
    total.merge(worker)
    total.update(*batches[2])
    for model in (total, loaded(total)):
        for other in (worker, loaded(worker), earlier):
            model.merge(other)
        assert_same_rows(model, fitted_to(features, *batches))


def test_a_common_start_counts_once_in_a_model_of_other_rows():
    features, batches = RandomFeatures(3, 16).double(), [rows(10) for _ in range(4)]
    total, base = (fitted_to(features, batch) for batch in batches[:2])
    for batch in batches[2:]:
        worker = loaded(base)
        worker.update(*batch)
        total.merge(worker)
    assert_same_rows(total, fitted_to(features, *batches))


def test_a_loaded_model_that_is_updated_and_then_forked_counts_those_rows_once():
    features, batches = RandomFeatures(3, 16).double(), [rows(10) for _ in range(3)]
    model = loaded(fitted_to(features, batches[0]))
    model.update(*batches[1])
    total = loaded(model)
    with patch("os.getpid", return_value=os.getpid() + 1):
        model.update(*batches[2])
        total.merge(model)
    assert_same_rows(total, fitted_to(features, *batches))


def test_the_rows_of_a_model_that_0_2_0_saved_count_once():
    modules = torch.load(FOLDER / "objects/whole.pt", weights_only=False)
    states = torch.load(FOLDER / "objects/state.pt")
    name = next(name for name, module in modules.items() if isinstance(module, StreamingRidge))
    model, other = modules[name], StreamingRidge(modules[name].features)
    other.load_state_dict(states[name])
    count = model.count
    other.update(torch.randn(5, 4), torch.randn(5, 1))
    model.merge(other)
    assert model.count == count + 5


def test_saved_models_of_other_rows_are_merged_whole():
    features, batches = RandomFeatures(3, 16).double(), [rows(), rows()]
    first, second = (loaded(fitted_to(features, batch)) for batch in batches)
    first.merge(second)
    assert_same_rows(first, fitted_to(features, *batches))


def test_a_start_that_each_model_made_for_itself_counts_once():
    features, batches = RandomFeatures(3, 16).double(), [rows(10) for _ in range(3)]
    first, second = (loaded(fitted_to(features, batches[0])) for _ in range(2))
    first.update(*batches[1])
    second.update(*batches[2])
    first.merge(second)
    assert_same_rows(first, fitted_to(features, *batches))


@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_updates_copies_and_merges_counts_once_or_is_refused(seed):
    chance, features = random.Random(seed), RandomFeatures(3, 4).double()
    batches, models = [], [(fitted_to(features), set()) for _ in range(3)]
    for _ in range(60):
        (model, held), (other, theirs) = chance.sample(models, 2)
        action = chance.choice(["update", "copy", "merge", "merge"])
        if action == "update":
            held.add(len(batches))
            batches.append(rows(3))
            model.update(*batches[-1])
        elif action == "copy":
            models.append((loaded(model), set(held)))
        else:
            with suppress(ValueError):
                model.merge(other)
                held |= theirs
        expected = fitted_to(features, *(batches[index] for index in held))
        assert model.count == expected.count
        torch.testing.assert_close(model.own.moments, expected.own.moments)
