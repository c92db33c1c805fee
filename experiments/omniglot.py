"""MetaVRF on Omniglot: against ProtoNet, in the paper's variants, and by number of features."""

from itertools import product
from pathlib import Path

from experiments.harness.lab import Lab
from experiments.harness.tables import Table, against, mean, paired_rows, shape_names, with_interval
from fastvrf.evaluation.variants import with_bases

MODELS = {"protonet": "--method protonet", "metavrf": "", "prototypes": "--prototypes"}
PUBLISHED = {(5, 1): "99.8", (5, 5): "99.8", (20, 1): "97.5", (20, 5): "99.0", (100, 5): "94"}
ONE_SHOT = [(5, 1), (20, 1)]

SHORT_RUN = "omniglot --backbone conv4-256 --bf16 --queries 3 --no-validate"
VARIANTS = {
    "the paper's model: `--bases 512 --context cell`": "--bases 512 --context cell",
    "with `--seed 1`": "--bases 512 --context cell --seed 1",
    "with `--context none`": "--bases 512 --context none",
    "with `--context bilstm`": "--bases 512 --context bilstm",
    "with `--prior attention`": "--bases 512 --context cell --prior attention",
    "`--bases 512 --no-infer`": "--bases 512 --no-infer",
    "`--bases exact --context none`": "--bases exact --context none",
    "the same with `--prototypes`": "--bases exact --context none --prototypes",
    "`--method protonet`": "--method protonet",
}
FREQUENCIES = {
    "fixed features": "--no-infer",
    "the paper's MetaVRF": "--context cell",
    "MetaVRF with --focus": "--context cell --focus",
}
FEATURE_COUNTS = (16, 64, 256)


def _run(lab: Lab, name: str) -> Path:
    return lab.train(f"omniglot/{name}", f"omniglot --bf16 --validations 2 {MODELS[name]}")


def _short_run(lab: Lab, flags: str) -> Path:
    return lab.train_variant("omniglot-variants", SHORT_RUN, flags)


def _run_with_features(lab: Lab, flags: str, count: int) -> Path:
    return _short_run(lab, f"--way 10 --steps 400 --no-resample --bases {count} {flags}")


def ways(lab: Lab) -> Table:
    """Score the three models from 5-way to 1,000-way, and MetaVRF transductively."""
    runs = [_run(lab, name) for name in MODELS]
    rows = []
    for shapes, episodes in [([*product((5, 20, 100), (1, 5))], 1000), ([(1000, 5)], 20)]:
        by_shape = zip(*(lab.scores(run, shapes, episodes) for run in runs), strict=True)
        for shape, name, scores in zip(shapes, shape_names(shapes), by_shape, strict=True):
            cells = [against(score, scores[0]) for score in scores]
            rows.append([name, *cells, PUBLISHED.get(shape, "")])
    evaluator = lab.evaluator(_run(lab, "metavrf"), 1000)
    evaluator.model.make_transductive()
    transductive = with_interval(evaluator.score(evaluator.shape(5, 1)))
    rows.append(["5-way 1-shot, `--transductive`", "", transductive, "", ""])
    return Table(["task", "ProtoNet", "**MetaVRF**", "with `--prototypes`", "the paper"], rows)


def variants(lab: Lab) -> Table:
    """Score the paper's model and its variants, each trained on the same 80,000 images."""
    scores = {
        label: lab.scores(_short_run(lab, f"--way 20 --steps 1000 {flags}"), ONE_SHOT, 500)
        for label, flags in VARIANTS.items()
    }
    return Table(["model", *shape_names(ONE_SHOT)], paired_rows(scores))


def features(lab: Lab) -> Table:
    """Score one model for each kind of frequencies and each number of random features."""

    def cell(flags: str, count: int) -> str:
        scores = lab.scores(_run_with_features(lab, flags, count), ONE_SHOT, 1000)
        return " / ".join(map(mean, scores))

    rows = [
        [f"`{flags}`", *(cell(flags, count) for count in FEATURE_COUNTS)]
        for flags in FREQUENCIES.values()
    ]
    return Table(["frequencies", *(f"D = {count}" for count in FEATURE_COUNTS)], rows)


def hadamard(lab: Lab) -> Table:
    """Score models that were trained in the exact limit, with dense and with Hadamard draws."""
    rows = []
    for label, name in {"the default": "metavrf", "`--prototypes`": "prototypes"}.items():
        evaluator = lab.evaluator(_run(lab, name), 1000)
        models = (
            with_bases(evaluator.model, count, hadamard=is_structured)
            for count, is_structured in product((512, 4096), (False, True))
        )
        scores = (evaluator.score(evaluator.shape(20, 1), model) for model in models)
        rows.append([label, *map(mean, scores)])
    return Table(
        ["model", "D = 512, dense", "`--hadamard`", "D = 4,096, dense", "`--hadamard`"], rows
    )


def draw(lab: Lab) -> None:
    """Draw the accuracy against the way and shot, and against the number of features."""
    runs = [("MetaVRF", _run(lab, "metavrf")), ("ProtoNet", _run(lab, "protonet"))]
    lab.plot("shapes", runs, "shapes", episodes=100)
    runs = [
        (label, _run_with_features(lab, flags, count))
        for (label, flags), count in product(FREQUENCIES.items(), FEATURE_COUNTS)
    ]
    lab.plot("bases --way 5 --shot 1", runs, "bases", episodes=1000)


TABLES = [ways, variants, features, hadamard]
