"""Reading what the commands for own data answered."""

import csv
from pathlib import Path


def rows(result):
    assert result.status == 0, result.err
    return list(csv.DictReader(result.out.splitlines()))


def column(result, name):
    return [row[name] for row in rows(result)]


def refused(result, message):
    assert (result.status, result.out) == (1, "")
    assert message in result.err.splitlines()[-1]


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
