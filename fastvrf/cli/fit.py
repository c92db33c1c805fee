"""``fastvrf fit``."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import torch
from typer import Argument, Option

from fastvrf._progress import note, progress_bar
from fastvrf.cli.common.options import Decimal, Device, choose_device
from fastvrf.data.io import arrays
from fastvrf.data.io.images import is_image, measure_levels
from fastvrf.errors import InputError
from fastvrf.nn.pretrained import DEFAULT

if TYPE_CHECKING:
    from fastvrf.estimators.core.encoders import Encoder
    from fastvrf.estimators.core.predictor import Validation
    from fastvrf.estimators.files.examples import Examples
    from fastvrf.estimators.model import Model

MARKS = {"point": ".", "comma": ",", None: None}
Task = Literal["classification", "regression"] | None


def fit(
    support: Annotated[
        Path, Argument(help="A folder with a subfolder of images for each class, a CSV or an .npz.")
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    backbone: Annotated[
        str | None,
        Option(help=f"A Hugging Face name or folder, or a run. For images, by default {DEFAULT}."),
    ] = None,
    label: Annotated[
        str | None, Option(help="The column or array to predict; by default label or labels.")
    ] = None,
    task: Annotated[Task, Option(help="By default told from the labels.")] = None,
    ignore: Annotated[list[str] | None, Option(help="A column to leave out; repeatable.")] = None,
    decimal: Decimal = None,
    device: Device = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model.")] = False,
) -> None:
    """Learn from a few labelled examples of your own."""
    with needs_estimators():
        from fastvrf.estimators.core.encoders import Encoder, open_backbone
        from fastvrf.estimators.core.support import require_few_classes
        from fastvrf.estimators.model import fit_model, require_vacant, save_model
    where = choose_device(device)
    require_vacant(out, overwrite)
    if out.exists() and support.exists() and out.samefile(support):
        raise InputError(f"--out {out} is the examples' own file; choose another")
    examples = _read(support, label, task, ignore or [], MARKS[decimal])
    if len(set(examples.labels) if examples.task == "classification" else examples.labels) < 2:
        raise InputError(f"{support} has only one class or one example; it needs two or more")
    if examples.task == "classification":
        require_few_classes(len(set(examples.labels)))
    width = None if isinstance(examples.inputs, list) else examples.inputs.shape[1]
    if width is None:
        backbone = backbone or DEFAULT
    encoder = Encoder() if backbone is None else open_backbone(backbone, where, examples.task)
    encoder.require_few(len(examples.labels))
    out.parent.mkdir(parents=True, exist_ok=True)
    features = _encode(encoder, examples)
    model, validation = fit_model(encoder, features, examples.labels, width, examples.columns)
    save_model(model, out, overwrite)
    _report(examples, model, validation)
    note(f"Wrote {out}. Next: fastvrf predict {out} INPUT")


@contextmanager
def needs_estimators() -> Iterator[None]:
    try:
        import pandas  # noqa: F401

        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this command needs {error.name}: run pip install 'fastvrf[estimators]'"
        ) from error


def _read(
    path: Path, label: str | None, task: Task, ignore: list[str], decimal: str | None
) -> "Examples":
    from fastvrf.estimators.files import examples

    if path.is_dir():
        if label or ignore or task == "regression":
            raise InputError("--label, --ignore and --task regression are for tables, not folders")
        return examples.read_folder(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file or a folder")
    if is_image(path.name) or path.suffix.lower() in (".npy", ".zip"):
        raise InputError(
            f"{path} has no labels to read; give a folder with a subfolder of images for each "
            "class, a CSV file, or an .npz with features and labels"
        )
    if path.suffix.lower() not in arrays.SUFFIXES:
        return examples.read_table(path, label, task, ignore, decimal)
    if ignore:
        raise InputError("--ignore is for tables, not arrays")
    return examples.read_embeddings(path, label, task)


def _encode(encoder: "Encoder", examples: "Examples") -> torch.Tensor:
    from fastvrf.estimators.files.queries import encode_images

    if not isinstance(examples.inputs, list):
        return encoder.rows(examples.inputs)
    encoder.levels = measure_levels(examples.inputs) | (encoder.levels or {})  # a run's come first
    features = []
    with progress_bar("embed") as report:
        for batch in encode_images(encoder, examples.inputs):
            features.append(batch.features)
            report(batch.done)
    return torch.cat(features)


def _report(examples: "Examples", model: "Model", validation: "Validation") -> None:
    support = model.predictor.solver.support
    what = f"{len(model.classes):,} classes" if model.classes else "a quantity"
    print(f"{len(examples.labels):,} examples of {what}, with {support.points.shape[1]:,} features")
    if examples.left_out:
        names = (name or "an unnamed column" for name in examples.left_out)
        note(f"Not used as features: {', '.join(names)}")
    if not len(validation.truth):
        print(
            "no leave-one-out score, and only a rough confidence: that takes two examples a class"
        )
    elif model.classes is None:
        spread = float(support.variance(support.y).sqrt())
        print(f"{validation.scheme} error {validation.rmse:.4g} (root mean square), ", end="")
        print(f"against the labels' standard deviation of {spread:.4g}")
    else:
        print(f"{validation.scheme} accuracy {validation.accuracy:.1%}")
        sizes = Counter(examples.labels)
        lone = [number for number, name in enumerate(model.classes) if sizes[name] == 1]
        _report_classes(model.classes, lone, validation)


def _report_classes(classes: list[str], lone: list[int], validation: "Validation") -> None:
    from fastvrf.data.io.tables import clipped

    classes = [clipped(name) for name in classes]
    rows = validation.copies.astype(int)
    truths, guesses = validation.truth.repeat(rows), validation.predicted.repeat(rows)
    pairs = zip(truths.tolist(), guesses.tolist(), strict=True)
    mistakes = Counter(pair for pair in pairs if pair[0] != pair[1])
    print("most confused:" if mistakes else "no classes were confused")
    for (truth, guess), count in mistakes.most_common(5):
        total = (truths == truth).sum()
        print(f"  {classes[truth]!r} taken for {classes[guess]!r}: {count} of {total}")
    if lone:
        shown = ", ".join(repr(classes[number]) for number in lone[:5]) + ", …" * (len(lone) > 5)
        print(f"not scored, having one example each: {shown}")
