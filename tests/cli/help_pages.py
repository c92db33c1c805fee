"""Writes the help that the ``fastvrf`` command prints without importing torch."""

import contextlib
import io

import typer

from _fastvrf_command import HELP
from fastvrf.cli import app, main


def commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    yield words
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, name))


def page(words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*words, "--help"]) == 0
    return printed.getvalue()


if __name__ == "__main__":
    HELP.write_text("\n".join(map(page, commands())))
