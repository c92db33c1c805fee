"""Joins the results of partial runs. All the timings of a case come from one of them."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from bench import report
from bench.harness import result_files, setting
from bench.harness.result_files import Results


def merge(files: Mapping[Path, Results]) -> tuple[Results, list[str]]:
    """Return the joined results, and a note for each case that several runs have timed.

    A case comes from the run that finished it with the most contenders, or the last of equals.
    If it failed in any run it stays failed: a wrong answer that comes and goes is still wrong.
    """
    (first_name, first), *others = files.items()
    for name, results in others:
        setting.require_same(first, results, (first_name, name))
    sources: dict[str, Path] = {}
    outcomes: dict[str, str] = {}
    notes: list[str] = []
    for case in dict.fromkeys(case for results in files.values() for case in results["outcomes"]):
        having = [name for name, results in files.items() if case in results["outcomes"]]
        source = max(reversed(having), key=lambda name: _worth(files[name], case))
        sources[case] = source
        outcomes[case] = files[source]["outcomes"][case]
        for name in having:
            if name != source and _count_timings(files[name], case):
                notes.append(f"{case} comes from {source}; its timings in {name} are dropped")
            if files[name]["outcomes"][case] == "failed":
                outcomes[case] = "failed"
                notes.append(f"{case} failed in {name}")
    merged = first | {
        "peak_rate": max(results["peak_rate"] for results in files.values()),
        "passed": set(outcomes.values()) == {"finished"},
        "outcomes": outcomes,
        "runs": [],
        "rows": [],
        "left_out": [],
    }
    for name, results in files.items():
        for field in ("rows", "left_out"):
            merged[field] += [entry for entry in results[field] if sources[entry["case"]] == name]
        for run in results["runs"]:
            if cases := [case for case in run["cases"] if sources[case] == name]:
                merged["runs"].append(run | {"cases": cases})
    return merged, notes


def _count_timings(results: Results, case: str) -> int:
    return sum(row["case"] == case for row in results["rows"])


def _worth(results: Results, case: str) -> tuple[bool, int]:
    """Rank a run as the source of a case: by having ended it, and then by its contenders."""
    return results["outcomes"][case] != "unfinished", _count_timings(results, case)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.merge", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="files that `python -m bench` wrote")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    try:
        merged, notes = merge({path: result_files.read(path) for path in args.runs})
    except ValueError as error:
        parser.error(str(error))
    result_files.write(args.out, merged)
    print(report.summary(merged), "\n".join(notes), sep="\n\n")


if __name__ == "__main__":
    main()
