"""Reruns tables of the manual, and writes each between its marks in docs/.

An experiment's name reruns all its tables and figures. With no name, the tables are listed.
"""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path

from bench.harness.pages import replace_between
from bench.harness.tables import untitled_table
from experiments.harness.lab import Lab
from experiments.harness.tables import Table

ROOT = Path(__file__).parents[1]
EXPERIMENTS = [
    "banking77",
    "cifar_fs",
    "emnist",
    "omniglot",
    "own_photos",
    "own_size",
    "own_tables",
    "own_texts",
    "periodic",
    "pretrained_speed",
    "qmul",
    "real_tables",
    "regret",
    "sine",
]


def tables_of(experiment: str) -> dict[str, Callable[[Lab], Table]]:
    """Return the functions that measure an experiment's tables, by the tables' names."""
    module = importlib.import_module(f"experiments.{experiment}")
    return {f"{experiment}.{measure.__name__}": measure for measure in module.TABLES}


def rerun(name: str, lab: Lab) -> None:
    """Rerun one table, or all the tables and figures of one experiment."""
    experiment = name.partition(".")[0]
    for own_name, measure in tables_of(experiment).items():
        if name in (experiment, own_name):
            write(own_name, measure(lab), lab.docs)
    module = importlib.import_module(f"experiments.{experiment}")
    if name == experiment and hasattr(module, "draw"):
        module.draw(lab)


def write(name: str, table: Table, docs: Path) -> None:
    """Print a table, and put it with its command on the page that has its marks."""
    text = f"{untitled_table(*table)}\n\nRerun with `python -m experiments {name}`."
    print(text, flush=True)
    for page in docs.glob("*.md"):
        replace_between(name, page, text)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", help="such as sine, or sine.noise")
    parser.add_argument("--runs", type=Path, default=ROOT / "runs", help="keeps the trained runs")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="the manual to write to")
    parser.add_argument("--smoke", action="store_true", help="test the scripts in a few steps")
    options = parser.parse_args(arguments)
    tables = [name for experiment in EXPERIMENTS for name in tables_of(experiment)]
    if unknown := set(options.names) - {*EXPERIMENTS, *tables}:
        parser.error(f"there is no table {min(unknown)}; give no name to list them")
    if options.smoke and options.docs.resolve() == (ROOT / "docs").resolve():
        parser.error("--smoke measures nothing, so give it a folder of its own as --docs")
    if not options.names:
        print(*tables, sep="\n")
    runs = options.runs / "smoke" if options.smoke else options.runs
    for name in options.names:
        rerun(name, Lab(runs, options.docs, options.smoke))


if __name__ == "__main__":
    main()
