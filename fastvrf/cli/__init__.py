"""The command line. Its commands and options are public; of its Python names, only ``main``."""

import contextvars
import io
import re
import sys
from collections.abc import Sequence

import torch
import typer

from fastvrf.cli import compare, demo, evaluate, fit, info, plot, predict, score, train, tune
from fastvrf.cli.common.options import with_modules
from fastvrf.cli.common.processes import joined_under_torchrun
from fastvrf.errors import SPEAKS_IN_FLAGS, InputError, KernelError

__all__ = ["main"]

# What torch's RuntimeError says when the CPU's memory runs out; the second is Windows's.
NO_MEMORY = re.compile("t allocate|not enough memory")

app = typer.Typer(
    help="Fast kernel methods for few-shot learning. Start with `fastvrf demo`.",
    add_completion=False,
    rich_markup_mode="markdown",  # which wraps a docstring's paragraphs to the terminal
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(demo.demo)
app.command("info")(info.info)
app.command("train")(with_modules(train.train))
app.command("eval")(with_modules(evaluate.evaluate))
app.command("compare")(with_modules(compare.compare))
app.command("fit")(with_modules(fit.fit))
app.command("predict")(with_modules(predict.predict))
app.command("score")(with_modules(score.score))
app.command("suggest")(with_modules(predict.suggest))
app.command("add")(with_modules(fit.add))
app.add_typer(plot.app, name="plot")
app.command("tune")(tune.tune)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is reported in one line."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal keeps its encoding
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    return contextvars.copy_context().run(_run, arguments)


def _run(arguments: list[str]) -> int:
    """Run a command, with errors that name its flags in place of Python's arguments."""
    SPEAKS_IN_FLAGS.set(True)
    try:
        with joined_under_torchrun(arguments[0]):
            return app(arguments, prog_name="fastvrf", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), 2)
    except (InputError, KernelError, OSError, torch.linalg.LinAlgError) as error:
        return _fail(str(error), 1)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or NO_MEMORY.search(str(error)):
            return _fail("out of memory; ask for fewer features, tasks, points or episodes", 1)
        raise


def _fail(message: str, status: int) -> int:
    """Print the message as one line on standard error, and return the status."""
    print("error:", *message.split(), file=sys.stderr)
    return status
