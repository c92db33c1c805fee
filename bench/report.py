"""Turns stored results into the tables and charts of the manual and the README."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

from bench.harness.case import Part
from bench.harness.pages import replace_between
from bench.harness.result_files import Results, hardware
from bench.harness.tables import by_case, table
from bench.highlights import highlights
from bench.parts import PARTS, results_name
from bench.parts.jobs.tables import headline

ROOT = Path(__file__).parents[1]
STORED = ROOT / "bench/results"


def tables(results: Results) -> str:
    """Write what the manual shows of these results."""
    return _tables(results, [part for part in PARTS.values() if part.in_manual])


def targets(results: Results) -> str:
    """Write the table of our targets, which is for developers."""
    rows = [row for part in PARTS.values() for row in part.targets(results)]
    return table("Targets", ["figure", "measured"], rows)


def summary(results: Results) -> str:
    """Write what a run prints: every part's tables, and the targets."""
    return _paragraphs([_tables(results, PARTS.values()), targets(results)])


def _tables(results: Results, parts: Iterable[Part]) -> str:
    texts = [text for part in parts for text in part.tables(results)]
    return _paragraphs([_introduction(results), *texts, _left_out(results)])


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text)


def _introduction(results: Results) -> str:
    """Say what the results were measured on, and warn if they are not whole."""
    machine = hardware(results)
    if by_case(results, "job"):
        machine += f", with a measured peak of {results['peak_rate'] / 1e9:.0f} GFLOP/s"
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    sentences = [f"{machine}. {versions}; commit {results['commit']}."]
    if "code" in results:
        sentences.append(f"Sources {results['code']}; backend: {results['backend']}.")
    runs = results.get("runs", [])
    if len(runs) > 1:
        hosts = " and ".join(dict.fromkeys(run["host"] for run in runs))
        sentences.append(f"Joined from {len(runs)} runs on {hosts}; each case comes from one.")
    if results.get("smoke"):
        sentences.append("**This is a test of the harness, and its times mean nothing.**")
    if not results["passed"]:
        sentences.append("**Some benchmarks failed or were cut short, and are missing below.**")
    return " ".join(sentences)


def _left_out(results: Results) -> str:
    """Write the table of the contenders that have no timing, with a row for each reason."""
    by_reason: dict[str, list[dict[str, str]]] = {}
    for entry in results.get("left_out", []):
        by_reason.setdefault(entry["reason"], []).append(entry)
    rows = []
    for reason, entries in by_reason.items():
        contenders = dict.fromkeys(entry["contender"] for entry in entries)
        cases = dict.fromkeys(entry["case"] for entry in entries)
        where = ", ".join(cases) if len(cases) <= 3 else f"{len(cases)} cases"
        rows.append([", ".join(contenders), where, reason.replace("|", "/")])
    return table("Left out", ["contender", "case", "reason"], rows)


def write(results: Results, docs: Path) -> None:
    """Replace the tables between these results' marks, on any page, and their charts."""
    measured = [name for name, part in PARTS.items() if any(part.tables(results))]
    if not measured:
        return
    mark = results_name(results["device"], measured)
    for page in docs.glob("*.md"):
        replace_between(mark, page, tables(results))
    for name in measured:
        if draw := PARTS[name].draw:
            draw(results, docs)


def write_headline(results: Results, readme: Path) -> None:
    """Replace the README's table of speed-ups, if these results have the jobs."""
    if text := headline(results):
        replace_between(results["device"], readme, text)


def write_highlights(docs: Path, readme: Path) -> None:
    """Replace the table of selected speed-ups, which always shows the stored results."""
    stored = {path.stem: json.loads(path.read_text()) for path in STORED.glob("*.json")}
    replace_between("highlights", readme, highlights(stored, "docs/benchmarks.md"))
    for page in docs.glob("*.md"):
        replace_between("highlights", page, highlights(stored))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.report", description=__doc__)
    stored = sorted(STORED.glob("*.json"))
    parser.add_argument("results", type=Path, nargs="*", default=stored)
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    parser.add_argument("--readme", type=Path, default=ROOT / "README.md")
    args = parser.parse_args()
    for path in args.results:
        results = json.loads(path.read_text())
        write(results, args.docs)
        write_headline(results, args.readme)
    write_highlights(args.docs, args.readme)


if __name__ == "__main__":
    main()
