"""Calls of transformers that print nothing, fail in one line, and leave the process as it was."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fastvrf.errors import install_advice

_LIBRARIES = ("transformers", "sentence_transformers")
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"  # else a service is asked to convert pickles
_SETTINGS_LOCK = threading.RLock()  # loading changes settings of the whole process


@contextmanager
def calling_transformers(failure: str) -> Iterator[None]:
    """Silence transformers in the block, and turn any error into a ``ValueError`` of one line.

    Its settings and torch's generator are left as they were.

    Args:
        failure: how the error's message begins.
    """
    with _SETTINGS_LOCK, torch.random.fork_rng(devices=[]):
        try:
            with _silenced(), _without_conversion():
                yield
        except Exception as error:  # each architecture and each hub failure has its own kind
            reason = " ".join(str(error).split()) or type(error).__name__
            if isinstance(error, ImportError) and str(error.name).startswith(_LIBRARIES):
                reason = install_advice("pretrained")
            raise ValueError(f"{failure}: {reason}") from error


@contextmanager
def _silenced() -> Iterator[None]:
    """Turn off the libraries' warnings and progress bars in the block."""
    from transformers.utils import logging as progress

    levels = {logger: logger.level for logger in map(logging.getLogger, _LIBRARIES)}
    had_progress_bars = progress.is_progress_bar_enabled()
    for logger in levels:
        logger.setLevel(logging.ERROR)  # they would list a classifier's unused weights
    progress.disable_progress_bar()
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        if had_progress_bars:
            progress.enable_progress_bar()


@contextmanager
def _without_conversion() -> Iterator[None]:
    """Keep transformers from asking the hub to convert pickled weights, in the block."""
    previous = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield
    finally:
        os.environ.pop(_NO_CONVERSION, None)
        if previous is not None:
            os.environ[_NO_CONVERSION] = previous
