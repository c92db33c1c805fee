"""Run folders of earlier formats, as today's."""

from typing import Any


def upgraded_config(record: dict[str, Any]) -> dict[str, Any]:
    """The config of a ``run.json``, with what its format implied."""
    config = dict(record["config"])
    if record["format"] < 6:  # a task drew a key for every class or group, however many
        config["always_by_keys"] = True
    return config
