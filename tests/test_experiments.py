"""The experiments write the manual's tables, and each table there has its command."""

import re
from pathlib import Path

import pytest

from experiments.__main__ import EXPERIMENTS, main, tables_of

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"^<!-- (\w+\.\w+) -->\n(.*?)^<!-- /\1 -->", re.DOTALL | re.MULTILINE)


def blocks(docs):
    pages = (page.read_text(encoding="utf-8") for page in docs.glob("*.md"))
    return [block for page in pages for block in BLOCK.findall(page)]


def test_each_table_stands_once_in_the_manual_with_its_command():
    names = [name for experiment in EXPERIMENTS for name in tables_of(experiment)]
    assert sorted(name for name, _ in blocks(DOCS)) == sorted(names)
    for name, text in blocks(DOCS):
        assert text.startswith("| ")
        assert text.endswith(f"Rerun with `python -m experiments {name}`.\n")


def test_a_table_is_written_between_its_marks_and_nowhere_else(tmp_path):
    name = "sine.noise"
    page = tmp_path / "page.md"
    before = f"first\n<!-- {name} -->\nold\n<!-- /{name} -->\nlast\n"
    page.write_text(before, encoding="utf-8")
    main([name, "--smoke", "--runs", str(tmp_path), "--docs", str(tmp_path)])
    written = dict(blocks(tmp_path))[name]
    assert page.read_text(encoding="utf-8") == before.replace("old\n", written)

    def labels(text):
        return [line.split(" |")[0] for line in text.splitlines()]

    assert labels(written) == labels(dict(blocks(DOCS))[name])


@pytest.mark.parametrize("arguments", [["sine.nothing"], ["sine", "--smoke"]])
def test_an_unknown_table_or_a_smoke_run_into_the_manual_is_refused(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert arguments[-1] in capsys.readouterr().err.splitlines()[-1]
