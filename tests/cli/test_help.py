"""The help and the manual's page of commands describe every command and option."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from rich.text import Text

from fastvrf.cli import app, main


def walk(command, words=()):
    yield words, command
    for name, below in getattr(command, "commands", {}).items():
        yield from walk(below, (*words, name))


COMMANDS = dict(walk(typer.main.get_command(app)))


def shown(command):
    return [parameter for parameter in command.params if not parameter.hidden]


def flags(command):
    return [flag for option in shown(command) for flag in option.opts if flag.startswith("--")]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_help_shows_each_option_with_its_whole_description(words, capsys, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 1000)  # so that no description wraps
    assert main([*words, "--help"]) == 0
    page = Text.from_ansi(capsys.readouterr().out).plain
    assert [flag for flag in flags(COMMANDS[words]) if flag not in page] == []
    for parameter in shown(COMMANDS[words]):
        assert parameter.help.replace("`", "") in page  # Markdown took none of it for markup


@pytest.mark.parametrize("arguments", [[], ["-h"]])
def test_the_bare_command_lists_the_commands(arguments, capsys):
    assert main(arguments) == 0
    assert {*COMMANDS[()].commands} <= {*Text.from_ansi(capsys.readouterr().out).plain.split()}


def test_the_manual_lists_every_command_and_option():
    source = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    [arguments] = re.findall(r"^python (-m typer [^|]+)", source, re.MULTILINE)
    page = subprocess.check_output([sys.executable, *arguments.split()], text=True)
    for words, command in COMMANDS.items():
        section = page.split(f"# `{' '.join(['fastvrf', *words])}`\n")[1].split("\n#")[0]
        assert [flag for flag in flags(command) if flag not in section] == []
