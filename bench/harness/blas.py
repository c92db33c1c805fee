"""The BLAS under NumPy and SciPy: which kernel it runs for the rivals that use it."""

import os

from bench.harness.options import Options

# These make OpenBLAS take another processor's kernel. It reads them once, as it is loaded.
OVERRIDES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"


def require_own_kernel(options: Options) -> None:
    """Raise a ValueError if NumPy would be timed on a kernel that OpenBLAS did not choose."""
    found = [name for name in OVERRIDES if name in os.environ]
    if found and options.device == "cpu" and not options.smoke:
        unset = " ".join(f"-u {name}" for name in OVERRIDES)
        raise ValueError(
            f"{found[0]} is set, which can slow the NumPy baseline; "
            f"start the command with `env {unset}`"
        )


def describe() -> str:
    """Name each BLAS that is loaded, with the kernel that it runs."""
    from threadpoolctl import threadpool_info

    names = [
        f"{library['internal_api']} {library['version']} ({library.get('architecture', 'any')})"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    ]
    return " and ".join(sorted(set(names))) or "a BLAS that threadpoolctl does not know"
