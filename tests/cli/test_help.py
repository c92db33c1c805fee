import re
import subprocess
import sys

import pytest

from _fastvrf_command import stored_pages
from tests.cli.help_pages import commands, page

COMMAND = """
import sys, _fastvrf_command
status = _fastvrf_command.main()
print(status, "torch" in sys.modules, file=sys.stderr)
"""


def command(*arguments):
    run = subprocess.run([sys.executable, "-c", COMMAND, *arguments], capture_output=True)
    return run.stdout.decode(), run.stderr.decode().splitlines()[-1]


def test_the_stored_help_is_current():
    current = {words: page(words).removesuffix("\n") for words in commands()}
    assert stored_pages() == current, "run python -m tests.cli.help_pages"


def test_help_fits_any_terminal_and_shows_no_python_type():
    for text in stored_pages().values():
        assert text.isascii()
        assert max(map(len, text.splitlines())) <= 80
        assert not re.search(r"<\w+|\b(None|True|False)\b", text)


def test_help_gives_defaults_and_units():
    train, evaluate = (" ".join(stored_pages()[name,].split()) for name in ("train", "eval"))
    assert re.search(r"--way N [^[]*\[default: 40 for omniglot\]", train)
    assert re.search(r"--\[no-\]augment [^[]*\[default: on for omniglot\]", train)
    assert re.search(r"--spectra N [^[]*\[default: 5 for sine\]", train)
    assert "--image-size PIXELS" in train
    assert re.search(r"--episodes N [^[]*\[default: 1000\]", evaluate)


@pytest.mark.parametrize("arguments", ["", "-h", "train --help", "plot curves -h"])
def test_help_does_not_import_torch(arguments):
    assert command(*arguments.split()) == (page(arguments.split()[:-1]), "0 False")


def test_anything_else_reaches_the_commands():
    assert command("train", "sine", "--help") == (page(["train"]), "0 True")
    assert command("fly", "--help") == ("", "2 True")
