"""The UCI regression sets, as Trefor Evans prepared and split them."""

from pathlib import Path

import numpy as np

from bench.harness.options import Options


def folder_with(options: Options, part: str, *names: str) -> Path:
    """Return the folder of ``--data``. Raise a ValueError unless it has these sets."""
    if options.data is None or not all((options.data / "uci" / name).is_dir() for name in names):
        wanted = ", ".join(f"uci/{name}" for name in names)
        raise ValueError(f"--data is {options.data}; {part} needs a folder with {wanted}")
    return options.data


def first_split(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Read the training and the test rows of split 0. The target is the last column."""
    numbers = np.loadtxt(data / "uci" / name / "data.csv.gz", delimiter=",")
    in_test = np.loadtxt(data / "uci" / name / "test_mask.csv.gz", delimiter=",")[:, 0] == 1
    return numbers[~in_test], numbers[in_test]
