"""The decorators around the estimators' methods."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
R = TypeVar("R")


def on_the_cpu(method: Callable[P, R]) -> Callable[P, R]:
    """Make the method's new tensors on the CPU, whatever torch's default device is."""

    @wraps(method)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        is_default = torch.get_default_device().type == "cpu"
        with nullcontext() if is_default else torch.device("cpu"):  # which slows every call
            return method(*arguments, **keywords)

    return wrapped


def all_or_nothing(method: Callable[P, R]) -> Callable[P, R]:
    """If the method fails, give the estimator back the attributes that it had before."""

    @wraps(method)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        attributes = vars(arguments[0])
        before = dict(attributes)
        try:
            return method(*arguments, **keywords)
        except BaseException:
            attributes.clear()
            attributes.update(before)
            raise

    return wrapped
