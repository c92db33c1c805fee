"""Each data set's recipes, chosen on its validation split: one TOML file a data set.

A file has a table for each preset, ``default`` among them, and within a preset a table for any
method that differs. ``common.toml`` lies under every file, and ``based_on`` names another that
does. A preset lies over ``default``, and the user's options over all.
"""

import tomllib
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastvrf.data.classes import ClassTasks
from fastvrf.data.datasets import DATASETS, Origin, locate
from fastvrf.data.episodes import Tasks
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method
from fastvrf.methods.own_parts import is_own
from fastvrf.methods.registry import METHODS, NAMES, OPTIONS, family, method_class, options_of
from fastvrf.runs.config import Config, most_turns, require_bases, require_choice
from fastvrf.runs.pretrained import implied_options, is_pretrained

Options = dict[str, Any]
COLUMNS = ("group", "label", "ignore", "decimal")  # the options that ``locate`` takes


def recipe(dataset: str, preset: str = "default", **options: Any) -> Config:
    """The preset's recipe for a data set's name or path, with every option that is not None."""
    given = {"method": "metavrf"} | {k: x for k, x in options.items() if x is not None}
    if not is_own(given["method"]):
        require_choice(named("method"), given["method"], METHODS)
    origin = locate(dataset, **{name: given.pop(name) for name in COLUMNS if name in given})
    return recipe_for(origin, method_class(given["method"]), preset, given)


def recipe_for(origin: Origin | None, kind: type[Method], preset: str, given: Options) -> Config:
    """With no origin the tasks were made in Python, and their facts are among what is given."""
    given, book = dict(given), _book(origin, given)
    if "bases" in given:
        given["bases"] = require_bases(given["bases"])
    chosen: Options = {"minutes": None, **(origin or Origin(""))._asdict()}
    chosen |= _preset(book, preset, family(kind)) | ({} if kind._takes_turns else {"turns": 1})
    if "backbone" in given and is_pretrained(given["backbone"]):
        photographs = book == "folder" and Path(chosen["dataset"]).is_dir()
        chosen |= implied_options(given.pop("backbone"), given.get("freeze"), photographs)
    chosen |= _implied(chosen, given) | given
    if origin and "input_shape" not in given:
        source = origin._replace(image_size=chosen["image_size"]).find()
        chosen |= {"input_shape": source.input_shape, "has_classes": source.has_classes}
        chosen["outputs"] = source.outputs
    elif origin:
        chosen["image_size"] = origin.image_size
    return Config(**chosen)


def within(config: Config, tasks: Tasks, given: Options) -> Config:
    """With fewer classes or queries than the recipe has, if the tasks cannot give so many."""
    way, queries, left = config.way, config.queries, tasks.most_queries(config.shot)
    if given.get("way") is None and isinstance(tasks, ClassTasks):
        way = min(way, max(len(tasks.names), 2))
    if given.get("queries") is None and left is not None:
        queries = min(queries, max(left, 1))
    turns = given.get("turns") or min(config.turns, most_turns(config.shot, queries))
    return replace(config, way=way, queries=queries, turns=turns)


def require_heeded(kind: type[Method], options: Options) -> None:
    """Refuse an option that only other methods read, or that another option makes idle."""
    method = NAMES.get(kind, kind.__name__)
    for name in OPTIONS:
        if options.get(name) is not None and name not in options_of(kind):
            readers = " or ".join(
                key for key, other in METHODS.items() if name in options_of(other)
            )
            raise InputError(f"{named(name)} is for {named('method')} {readers}, not {method}")
    if (options.get("turns") or 1) > 1 and not kind._takes_turns:
        raise InputError(
            f"{named('turns')} is of no use to {method}, whose loss has no support and queries"
        )
    for name in ("context", "prior", "kl_weight"):
        if options.get(name) is not None and options.get("infer") is False:
            raise InputError(
                f"{named(name)} is for inferred frequencies; "
                f"leave it out, or {named('infer', False)}"
            )


def _book(origin: Origin | None, given: Options) -> str:
    if origin is None:
        return "own-classes" if given["has_classes"] else "own-groups"
    if origin.dataset in DATASETS:
        return origin.dataset
    if origin.columns:
        return "groups"
    return "folder" if len(origin.find().input_shape) == 3 else "embeddings"


def _implied(chosen: Options, given: Options) -> Options:
    """What must give way in a preset to the user's options."""
    wanted = chosen | given
    implied: Options = {
        "turns": min(chosen["turns"], most_turns(wanted["shot"], wanted["queries"]))
    }
    if "minutes" in given:
        implied["steps"] = None
    if given.get("bases", "exact") != "exact" or given.get("freeze"):
        implied["prototypes"] = False  # they suit the exact limit, and a backbone that learns
    if given.get("infer") is False:
        implied |= {"focus": False, "spectra": 1}
    return implied


def _preset(book: str, preset: str, method: str | None) -> Options:
    layers = [_read("common"), *_books(book)]
    presets = dict.fromkeys(name for layer in layers for name in layer if name != "based_on")
    require_choice(named("preset"), preset, presets)
    chosen: Options = {}
    for name in dict.fromkeys(["default", preset]):
        tables = [layer.get(name, {}) for layer in layers]
        for table in [*tables, *(table.get(method, {}) for table in tables)]:
            chosen |= {key: value for key, value in table.items() if key not in METHODS}
    return chosen


def _books(name: str) -> list[Options]:
    book = _read(name)
    return [*(_books(book["based_on"]) if "based_on" in book else []), book]


def _read(name: str) -> Options:
    folder = files(__name__) / "benchmarks" if name in DATASETS else files(__name__)
    return tomllib.loads(folder.joinpath(f"{name}.toml").read_text("utf-8"))
