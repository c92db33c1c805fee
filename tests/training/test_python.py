"""Few-shot learning from Python, by public names alone."""

import copy
import io
import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from fastvrf.cli import main
from fastvrf.covariances import RBF
from fastvrf.data import ClassTasks, Episode, RegressionTasks, TaskShape, load_dataset
from fastvrf.methods import DKT, MAML, R2D2, FeatureTransfer, MetaVRF, Method, Outcome, ProtoNet
from fastvrf.methods.registry import CLASSES
from fastvrf.nn import GPHead, MetaVRFHead, backbones
from fastvrf.training import evaluate, load_model, train
from tests.training.toys import EVERY_METHOD, assert_same, blobs, lines, network


@pytest.mark.parametrize("kind", EVERY_METHOD)
def test_each_method_learns_classes_on_any_module_and_loads_again(kind, tmp_path):
    assert set(EVERY_METHOD) == set(CLASSES)
    model, unseen = kind(network()), blobs(1)
    before = evaluate(model, unseen, episodes=40).mean
    steps = 240 if kind is MAML else 80  # its first-order gradient is the slowest to learn
    assert train(model, blobs(classes=40), steps=steps, learning_rate=0.02, out=tmp_path) is model
    after = evaluate(model, unseen, episodes=40)
    assert after.mean > before + 10
    assert torch.equal(
        evaluate(load_model(tmp_path, kind(network(1))), unseen, episodes=40).each, after.each
    )


class OwnMetaVRF(MetaVRF):
    pass


@pytest.mark.parametrize("kind", [MetaVRF, OwnMetaVRF])
def test_metavrf_has_no_prototypes_on_own_images_unless_asked_or_its_run_had_them(kind, tmp_path):
    images = ClassTasks(torch.rand(60, 1, 4, 4), torch.arange(60) % 6)

    def make(**options):
        torch.manual_seed(0)
        return kind(nn.Sequential(nn.Flatten(), nn.Linear(16, 4)), **options)

    assert not make().prepare(images).head.prototypes
    with pytest.raises(ValueError, match="prototypes is for classes"):
        MetaVRF(network(), prototypes=True).prepare(lines())
    stored = train(make(prototypes=True), images, steps=2, out=tmp_path)
    assert_same(loaded := load_model(tmp_path, make()), stored)
    assert loaded.head.prototypes
    with pytest.raises(ValueError, match="prototypes is False, but True"):
        load_model(tmp_path, make(prototypes=False))
    with pytest.raises(ValueError, match="prototypes is False, but True"):
        train(make(), images, steps=2, out=tmp_path)
    with pytest.warns(UserWarning, match="has finished"):
        assert train(make(), images, out=tmp_path, resume=True).head.prototypes


@pytest.mark.parametrize(("prototypes", "share"), [(True, 1 / 4), (False, 1)])
def test_wide_inference_networks_learn_slowly_beside_prototypes(prototypes, share):
    model = MetaVRF(nn.Sequential(network(), nn.LazyLinear(128)), prototypes=prototypes)
    before = copy.deepcopy(model.prepare(blobs()).head)
    train(model, blobs(), steps=1, learning_rate=0.01, schedule="constant", weight_decay=0.0)
    rates = {"posterior.output.bias": share, "prior.from_support.bias": share, "log_bandwidth": 1}
    for name, rate in rates.items():
        step = model.head.get_parameter(name) - before.get_parameter(name)
        assert step.abs().max().item() == pytest.approx(0.01 * rate, rel=0.01)


@pytest.mark.parametrize("kind", [MetaVRF, DKT, R2D2, MAML, FeatureTransfer])
def test_regression_with_several_targets(kind):
    model, losses = kind(network()), []
    train(model, lines(outputs=2), steps=60, batch_size=4, callbacks=[losses.append])
    assert sum(losses[-1]["losses"].values()) < sum(losses[0]["losses"].values())
    episode = lines(1, 2).sample(TaskShape(1, 5, 3), 0, range(2))
    assert model.predict(*episode[:3]).shape == (2, 3, 2)
    assert evaluate(model, lines(1, 2), episodes=4).metric == "mse"


@pytest.mark.parametrize("kind", EVERY_METHOD)
def test_a_backbone_that_gives_maps_in_float64(kind):
    images = torch.randint(256, (40, 1, 6, 6), dtype=torch.uint8)
    backbone = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2, affine=False)).double()
    tasks = ClassTasks(images, list("abcd") * 10)
    model = train(kind(backbone), tasks, steps=2, batch_size=1)
    assert {weight.dtype for weight in model.parameters()} == {torch.float64}
    assert len(evaluate(model, tasks, episodes=2).each) == 2


class Reader(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cell = kind(2, 3, batch_first=True)

    def forward(self, x):
        return self.cell(x.unflatten(1, (4, 2)))[0][:, -1]


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_maml_adapts_a_recurrent_backbone(kind):
    model = MAML(Reader(kind))
    before = model.backbone.cell.weight_hh_l0.clone()
    train(model, blobs(), steps=2, batch_size=2)
    assert not torch.equal(model.backbone.cell.weight_hh_l0, before)
    assert evaluate(model, blobs(), episodes=5).mean > 0


def test_a_shared_or_frozen_batch_norm_is_left_alone():
    backbone = network().append(nn.BatchNorm1d(6)).requires_grad_(False)
    before = copy.deepcopy(backbone)
    evaluate(MAML(backbone), blobs(), episodes=2)
    train(ProtoNet(backbone), blobs(), steps=4, validation=blobs(1))
    assert_same(backbone, before)


def test_maml_says_that_an_earlier_optimizer_misses_its_copy():
    model = MAML(network().append(nn.BatchNorm1d(6)))
    with pytest.warns(UserWarning, match="call prepare"):
        model(blobs().sample(TaskShape(2, 2, 2), 0, range(1)))


def dot(x, x2):
    return x @ x2.mT


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_covariance_may_have_no_signature():
    assert evaluate(DKT(network(), torch.jit.script(dot)), blobs(), episodes=2).mean > 0


def test_only_scores_of_the_same_episodes_subtract():
    model = ProtoNet(network())
    score = evaluate(model, blobs(), episodes=5)
    assert (score - evaluate(model, blobs(), shot=np.int64(1), episodes=5)).mean == 0
    for tasks, options in [(blobs(1), {}), (blobs(), {"shot": 2}), (blobs(), {"seed": 1})]:
        with pytest.raises(ValueError, match="only scores on the same episodes"):
            score - evaluate(model, tasks, episodes=5, **options)


def test_large_targets_and_a_held_out_split_are_warned_of():
    with pytest.warns(UserWarning, match="add standardize=True"):
        train(R2D2(network()), lines(unit=100), steps=1)
    with pytest.warns(UserWarning, match="training on the test split"):
        train(R2D2(nn.Linear(1, 2)), load_dataset("sine", "test"), steps=1)


@pytest.mark.parametrize("kind", [MetaVRF, DKT, MAML, FeatureTransfer])
@pytest.mark.parametrize("tasks", [blobs(), lines()], ids=["classes", "regression"])
def test_a_new_model_takes_a_state_dict_and_a_trained_one_is_copied(kind, tasks):
    standardize = isinstance(tasks, RegressionTasks)
    model = train(kind(network()), tasks, steps=2, standardize=standardize)
    torch.save(model.state_dict(), state := io.BytesIO())
    torch.save(model, whole := io.BytesIO())
    new = kind(network(1))
    new.load_state_dict(torch.load(io.BytesIO(state.getvalue())))
    expected = evaluate(model, tasks, episodes=3).each
    for other in (
        new,
        copy.deepcopy(model),
        torch.load(io.BytesIO(whole.getvalue()), weights_only=False),
    ):
        assert torch.equal(evaluate(other, tasks, episodes=3).each, expected)


def test_a_loop_of_ones_own_is_told_to_prepare(recwarn):
    episode = blobs().sample(TaskShape(3, 1, 2), 0, range(2))
    prepared = ProtoNet(network()).prepare(blobs())
    assert "log_scale" in dict(prepared.named_parameters())
    prepared(episode)
    assert DKT(network()).predict(*episode[:3]).shape == (2, 6, 3)
    assert not recwarn
    with pytest.warns(UserWarning, match=r"call prepare\(tasks\) first"):
        ProtoNet(network())(episode)


@pytest.mark.parametrize("kind", [MetaVRF, DKT, MAML, FeatureTransfer])
def test_a_run_on_one_of_our_backbones_loads_without_its_code(kind, tmp_path, capsys):
    changed = kind(backbones.mlp((1,)).append(nn.Tanh()))
    train(changed, load_dataset("sine"), steps=1, out=tmp_path / "a")
    with pytest.raises(ValueError, match="was made in Python"):
        load_model(tmp_path / "a")
    model = train(kind(backbones.mlp((1,))), load_dataset("sine"), steps=2, out=tmp_path / "b")
    assert_same(load_model(tmp_path / "b"), model)
    capsys.readouterr()
    assert main(["eval", str(tmp_path / "b"), "--episodes", "9", "--json"]) == 0
    score = evaluate(model, load_dataset("sine", "test"), episodes=9)
    assert json.loads(capsys.readouterr().out)["mse"] == score.mean


def test_callbacks_get_the_metrics_and_the_callers_state_is_left_alone(tmp_path):
    model, seen = ProtoNet(network()), []
    state = torch.get_rng_state()
    train(model, blobs(), steps=4, validation=blobs(1), out=tmp_path, callbacks=[seen.append])
    assert seen == list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    assert any("validation" in record for record in seen)
    assert not model.training
    evaluate(model.train(), blobs(1), episodes=2)
    assert all(part.training for part in model.modules())
    assert torch.equal(torch.get_rng_state(), state)


def test_only_a_single_truth_stops_the_training():
    seen = []
    callbacks = [seen.append, lambda record: torch.ones(2, dtype=torch.bool), lambda record: 1]
    train(ProtoNet(network()), blobs(), steps=4, callbacks=callbacks)
    assert seen[-1]["step"] == 4


def test_fixed_episodes_of_several_shapes():
    tasks, model = blobs(), ProtoNet(network())
    first, second = (tasks.sample(TaskShape(way, 1, 4), 0, range(3)) for way in (2, 5))
    drawn = [evaluate(model, tasks, way=way, queries=4, episodes=3).each for way in (2, 5)]
    assert torch.equal(evaluate(model, [first, second]).each, torch.cat(drawn))
    with pytest.raises(ValueError, match=r"episode 1 has support_x \[2, 8\].*T = 1 for one task"):
        evaluate(model, [first, Episode(*(part[0] for part in first))])
    with pytest.raises(ValueError, match="must number its classes from 0 to 1"):
        evaluate(model, [first._replace(query_y=first.query_y + 1)])


class Kernel(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weights = nn.Parameter(torch.ones(width))

    def forward(self, x, x2):
        return (x * self.weights.square()) @ x2.mT


def test_covariances_of_ones_own():
    for covariance in (RBF(0.5), lambda x, x2: x @ x2.mT, Kernel(6), Kernel):
        model = train(DKT(network(), covariance), blobs(), steps=3)
    assert (model.head.covariance.covariance.weights != 1).all()
    mean, variance = GPHead(Kernel(2), 1e-3)(
        torch.eye(2), torch.ones(2, 1), torch.eye(2), "diagonal"
    )
    torch.testing.assert_close(
        (mean, variance), (torch.ones(2, 1), torch.zeros(2)), atol=0.01, rtol=0
    )


def test_every_hook_is_heeded():
    class Own(Method):
        def build(self, data):
            self.moving, self.still = (nn.Parameter(torch.ones(data.width)) for _ in range(2))

        def encode(self, inputs):
            return self.moving * self.still * super().encode(inputs)

        def predict_embedded(self, support, support_y, query):
            return query @ support.mT @ support_y

        def forward_embedded(self, embedded):
            predictions, losses = super().forward_embedded(embedded)
            return Outcome(predictions, losses | {"size": embedded.query_x.square().mean()})

        def learning_rate_factor(self, parameter):
            return float(parameter != "still")

    seen = []
    model = train(Own(network()), blobs(), steps=2, callbacks=[seen.append])
    assert list(seen[0]["losses"]) == ["prediction", "size"]
    assert (model.moving != 1).all()
    assert (model.still == 1).all()


def test_a_run_carries_its_preprocessing(tmp_path):
    for number in range(24):
        (path := tmp_path / f"photos/{number % 6}/{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(np.full((20, 20), 170 * number, "u2")).save(path)
    tasks = load_dataset(tmp_path / "photos", image_size=16)
    train(ProtoNet(backbones.conv4((3, 16, 16))), tasks, steps=1, out=tmp_path / "run")
    model = load_model(tmp_path / "run")
    assert model.input_shape == (3, 16, 16)
    expected = torch.full(model.input_shape, 170 * 23 / 4095)
    torch.testing.assert_close(model.preprocessing.read_image(path), expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("notebook", [False, True])
def test_progress_tells_the_length_and_never_repeats_a_loss(notebook, capsys, monkeypatch):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: notebook)
    train(ProtoNet(network()), blobs(), steps=30)
    out, text = capsys.readouterr()
    assert not out
    assert re.match(
        r"Training ProtoNet for 30 steps\.\n.*this will take about \S+ seconds", text, re.S
    )
    losses = re.findall(r"prediction (\S+)", text)
    assert len(set(losses)) == len(losses) >= 10
    assert ("\r" in text) == notebook
    train(ProtoNet(network()), blobs(), steps=2, progress=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train(network(), blobs()), "model is a Sequential; it must be a Method"),
        (lambda: train(DKT(network()), torch.ones(3)), "tasks is a Tensor; it must come from"),
        (lambda: train(DKT(network()), blobs(), way=13), "way is 13, but the tasks have 12"),
        (lambda: train(DKT(network()), blobs(), shot=20), "but shot=20 and queries=1 need 21"),
        (lambda: train(DKT(network()), blobs(), steps=1, minutes=1), "either steps or minutes"),
        (lambda: train(DKT(network()), blobs(), steps=1.5), "steps is 1.5; it must be of type"),
        (lambda: train(DKT(network()), blobs(), batch_size=0), "batch_size is 0"),
        (lambda: train(DKT(network()), blobs(), lr=1), "takes no lr; it takes .*learning_rate"),
        (lambda: train(DKT(network()), blobs(), covariance="rbf"), "give it to the model"),
        (lambda: train(DKT(network()), blobs(), validation=lines()), "built for classification"),
        (lambda: train(DKT(network()), blobs(), standardize=True), "is for regression"),
        (lambda: train(DKT(network()), blobs(), graph=True), "graph needs a CUDA device"),
        (lambda: train(DKT(network()), blobs(), learning_rate=1e29), "lower learning_rate"),
        (lambda: train(ProtoNet(network()), lines()), "ProtoNet needs classes"),
        (lambda: train(DKT(nn.Linear(3, 2)), blobs()), r"cannot take inputs of shape \[8\]"),
        (lambda: train(DKT(nn.LSTM(8, 2)), blobs()), "the backbone gives tuple"),
        (lambda: evaluate(DKT(network()), lines(), way=2), "way is 2, but the data set is regr"),
        (lambda: evaluate(DKT(network()), blobs(), episodes=0), "episodes is 0"),
        (lambda: DKT(network(), "rfb"), "covariance is 'rfb'; it must be"),
        (lambda: evaluate(DKT(network()), blobs(), episodes=1e2), "must be a whole number"),
        (lambda: type("Own", (FeatureTransfer,), {})(network()).prepare(lines()), "needs classes"),
        (lambda: DKT("conv4"), "backbone is a str"),
        (lambda: MetaVRF(network(), MetaVRFHead(6), bases=8), "give bases to the head"),
        (lambda: ClassTasks(torch.ones(4, 2), [0, 1]), r"labels has shape \[2\]; it must be \[4\]"),
        (lambda: ClassTasks(torch.ones(2, 2), [0.5, 1]), "by whole numbers or strings"),
        (lambda: ClassTasks(torch.ones(2, 2), ["a", None]), r"labels\[1\] is neither"),
        (lambda: ClassTasks([Image.new("L", (2, 2))], [0]), "is a Image; it must be a tensor"),
        (lambda: RegressionTasks(np.ones(2), [1, np.nan], [0, 0]), r"targets holds NaN.*\[1\]"),
        (lambda: load_dataset("sine", "valid"), "split is 'valid'"),
        (lambda: load_dataset("sine", image_size=8), "image_size is 8, but only photographs"),
    ],
)
def test_an_error_names_arguments_and_no_flags(call, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        call()
    assert "--" not in str(caught.value)
