"""A command's help as plain text, the same on every terminal, so that it can be stored."""

import inspect
import textwrap
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from typer.core import TyperArgument, TyperCommand, TyperGroup

WIDTH, MARGIN = 80, 26
PLACEHOLDERS = {int: "N", float: "X", Path: "PATH", str: "NAME"}


class Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        assert self.callback
        declared = inspect.signature(self.callback).parameters
        groups: dict[str, list[str]] = {"Arguments": [], "Options": []}
        usage = [ctx.command_path, "[OPTIONS]"]
        parameters: list[Any] = self.params
        for parameter in (parameter for parameter in parameters if not parameter.hidden):
            if isinstance(parameter, TyperArgument):
                group, name = "Arguments", _argument_name(parameter)
                usage.append(name)
            else:
                group = parameter.rich_help_panel or "Options"
                name = _option_name(parameter, declared[parameter.name].annotation)
                usage += [name] * parameter.required
            groups.setdefault(group, []).append(_row(name, _text(parameter)))
        return _page(" ".join(usage), self.help, groups)


class Group(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        summaries = {name: (c.help or "").partition("\n")[0] for name, c in self.commands.items()}
        rows = [_row(name, summary, margin=15) for name, summary in summaries.items()]
        page = _page(f"{ctx.command_path} COMMAND ...", self.help, {"Commands": rows})
        return f"{page}\n\n`{ctx.command_path} COMMAND --help` lists a command's options."


def _page(usage: str, description: str | None, groups: dict[str, list[str]]) -> str:
    paragraphs = [textwrap.fill(part, WIDTH) for part in (description or "").split("\n\n")]
    tables = ["\n".join([f"{title}:", *rows]) for title, rows in groups.items() if rows]
    return "\n\n".join([f"Usage: {usage}", *paragraphs, *tables])


def _row(name: str, text: str, margin: int = MARGIN) -> str:
    lines = textwrap.wrap(text, WIDTH - margin, break_long_words=False, break_on_hyphens=False)
    first = f"  {name}  ".ljust(margin) if len(name) + 4 <= margin else f"  {name}\n{'':{margin}}"
    return first + f"\n{'':{margin}}".join(line.replace("\0", " ") for line in lines)


def _argument_name(argument: Any) -> str:
    return argument.metavar or argument.name.upper() + "..." * (argument.nargs < 0)


def _option_name(option: Any, annotation: Any) -> str:
    names = ", ".join(option.opts)
    if option.is_flag:
        return names.replace("--", "--[no-]") if option.secondary_opts else names
    while get_origin(annotation) not in (None, Literal):  # through Annotated, | None and list
        annotation = get_args(annotation)[0]
    return f"{names} {option.metavar or '|'.join(get_args(annotation)) or PLACEHOLDERS[annotation]}"


def _text(parameter: Any) -> str:
    default = parameter.default
    if isinstance(parameter.show_default, str):
        default = parameter.show_default
    notes = [] if default is None or default is False else [f"default: {describe(default)}"]
    notes += [f"or ${parameter.envvar}"] if parameter.envvar else []
    return " ".join([parameter.help, *(f"[{note}]".replace(" ", "\0") for note in notes)])


def describe(default: object) -> str:
    return ("on" if default else "off") if isinstance(default, bool) else str(default)
