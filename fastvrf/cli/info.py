"""``fastvrf info``."""

import platform
from typing import Annotated

import torch
from typer import Exit, Option

from fastvrf import __version__
from fastvrf.backends import BACKENDS
from fastvrf.cli.common.options import choose_backend, choose_device
from fastvrf.cli.common.speed_table import print_speed_table
from fastvrf.diagnostics import installation, operators


def info(
    check: Annotated[
        bool,
        Option(
            "--check",
            help="Compare each usable backend with the reference, and load every built module.",
        ),
    ] = False,
    benchmark: Annotated[
        bool,
        Option(
            "--benchmark",
            help="Compare speed and memory with plain PyTorch, on a GPU if there is one.",
        ),
    ] = False,
    device: Annotated[
        str | None, Option(help="Check and time only this device: cpu, cuda, cuda:1 and so on.")
    ] = None,
) -> None:
    """List the backends that can run here, and why the others cannot.

    For a bug report, paste the output of `fastvrf info --check --benchmark`.
    """
    chosen_device = choose_device(device)
    _print_machine()
    _print_backends()
    passed = True
    if check:
        passed &= _print_checks(only=chosen_device if device else None)
    if benchmark:
        print()
        passed &= print_speed_table(choose_backend(None, chosen_device), chosen_device)
    if not passed:
        raise Exit(1)


def _print_machine() -> None:
    print(
        f"fastvrf {__version__}, torch {torch.__version__}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        card = torch.cuda.get_device_properties(index)
        print(
            f"cuda:{index} is {card.name}, with compute capability {card.major}.{card.minor} "
            f"and {card.total_memory / 2**30:.0f} GiB"
        )


def _print_backends() -> None:
    print(f"{'reference':<10} usable: plain torch, on any device")
    for name, backend in BACKENDS.items():
        if reason := backend.unavailable():
            print(f"{name:<10} not usable: {reason}")
        else:
            print(f"{name:<10} usable: {backend.describe()}")


def _print_checks(only: torch.device | None) -> bool:
    """Print each usable backend's errors and each module's fault. Return whether all is well."""
    passed = True
    for backend, device in installation.usable_backends(only):
        passed &= _print_errors(backend, device)
    for fault in installation.module_faults():
        print(f"\nFAILED: {fault}")
        passed = False
    return passed


def _print_errors(backend: str, device: torch.device) -> bool:
    """Print a row for each operator as it is checked, and return whether all passed."""
    print(
        f"\nError of the {backend} backend on {device} against float64, "
        "over what is allowed (up to 1 passes):"
    )
    print(f"  {'':<16}{'values':>8}{'gradients':>11}")
    passed = True
    for operator in operators.ARGUMENTS:
        try:
            errors = operators.check(operator, backend, device)
        except RuntimeError as error:  # a report is worth more with its other rows
            print(f"  {operator:<35}  FAILED: {error}", flush=True)
            passed = False
            continue
        verdict = "ok" if errors.passed else "DISAGREES"
        print(
            f"  {operator:<16}{errors.values:8.2f}{errors.gradients:11.2f}  {verdict}", flush=True
        )
        passed &= errors.passed
    return passed
