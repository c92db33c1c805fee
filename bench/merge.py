"""Joins the results of partial runs. All the timings of a case come from one of them."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from bench import report, result_files, setting, targets
from bench.result_files import Results


def merge(parts: Mapping[Path, Results]) -> tuple[Results, list[str]]:
    """The joined results, and a note for each case that several parts have timed.

    A case comes from the part that finished it with the most contenders, or the last of equals.
    If it failed in any part it stays failed: a wrong answer that comes and goes is still wrong.
    """
    (first_name, first), *others = parts.items()
    for name, results in others:
        setting.require_same(first, results, (first_name, name))
    sources, outcomes, notes = {}, {}, []
    for case in dict.fromkeys(case for results in parts.values() for case in results["outcomes"]):
        having = [name for name, results in parts.items() if case in results["outcomes"]]
        source = max(reversed(having), key=lambda name: _worth(parts[name], case))
        sources[case] = source
        outcomes[case] = parts[source]["outcomes"][case]
        for name in having:
            if name != source and _timings(parts[name], case):
                notes.append(f"{case} comes from {source}; its timings in {name} are dropped")
            if parts[name]["outcomes"][case] == "failed":
                outcomes[case] = "failed"
                notes.append(f"{case} failed in {name}")
    merged = first | {
        "peak_rate": max(results["peak_rate"] for results in parts.values()),
        "passed": set(outcomes.values()) == {"finished"},
        "outcomes": outcomes,
        "runs": [],
        "rows": [],
        "left_out": [],
    }
    for name, results in parts.items():
        for field in ("rows", "left_out"):
            merged[field] += [entry for entry in results[field] if sources[entry["case"]] == name]
        for run in results["runs"]:
            if cases := [case for case in run["cases"] if sources[case] == name]:
                merged["runs"].append(run | {"cases": cases})
    return merged, notes


def _timings(results: Results, case: str) -> int:
    return sum(row["case"] == case for row in results["rows"])


def _worth(results: Results, case: str) -> tuple[bool, int]:
    return results["outcomes"][case] != "unfinished", _timings(results, case)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.merge", description=__doc__)
    parser.add_argument("parts", type=Path, nargs="+", help="files that `python -m bench` wrote")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    try:
        merged, notes = merge({path: result_files.read(path) for path in args.parts})
    except ValueError as error:
        parser.error(str(error))
    result_files.write(args.out, merged)
    print(report.tables(merged), targets.tables(merged), "\n".join(notes), sep="\n\n")


if __name__ == "__main__":
    main()
