"""Calls of transformers that print nothing, fail in one line, and leave the process as it was."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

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
            from transformers.utils import logging
        except ImportError as error:
            raise ValueError(f"{failure}: run pip install 'fastvrf[pretrained]'") from error
        with _silenced(logging), _without_conversion():
            try:
                yield
            except Exception as error:  # each architecture and each hub failure has its own kind
                reason = " ".join(str(error).split()) or type(error).__name__
                raise ValueError(f"{failure}: {reason}") from error


@contextmanager
def _silenced(logging: Any) -> Iterator[None]:
    """Turn off the warnings and progress bars of ``transformers.utils.logging`` in the block."""
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list a classifier's unused weights
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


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
