"""The files of tensors that have no checksum, because 0.1.0 wrote none."""

import json
from pathlib import Path


def predates_checksums(path: Path, header: dict[str, str]) -> bool:
    """Whether a file is a fitted model of 0.1.0, or lies in one of its run folders."""
    if "fastvrf-model" in header:
        return json.loads(header["fastvrf-model"])["format"] == 1
    record = path.with_name("run.json")
    return record.is_file() and json.loads(record.read_bytes())["format"] in (1, 2)
