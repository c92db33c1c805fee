"""What the model keeps: its observations, transforms and hyperparameters, as a torch module."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch
from botorch.models.model import Model
from gpytorch.models import GP
from gpytorch.settings import min_fixed_noise
from torch import Tensor
from torch.nn import Module

from fastvrf.botorch import checks, fitting
from fastvrf.botorch.fitting import Hyperparameters, Tasks
from fastvrf.botorch.likelihood import ReadOnlyLikelihood
from fastvrf.botorch.process import Process, condition


class ModelState(Model, GP):
    """The observations are kept as they were given, and the process is derived when it is needed.

    As in BoTorch, a ``state_dict`` has the hyperparameters and the transforms, but no observation.
    """

    constant: Tensor
    lengthscale: Tensor
    noise: Tensor
    _X: Tensor
    _Y: Tensor
    _Yvar: Tensor | None  # NaN at a point that has the learned noise
    _has_known_noise: bool
    _is_fitted = False  # to the observations that it has now
    _process: Process | None = None
    _noted_settings: list[Any] | None = None  # those that the two above hold for
    _has_transformed_inputs = True  # which keeps BoTorch from transforming them again

    @property
    def num_outputs(self) -> int:
        """The number of outputs, m."""
        return self._Y.shape[-1]

    @property
    def batch_shape(self) -> torch.Size:
        """The leading dimensions of the observations, with those of any fantasies."""
        return self._Y.shape[:-2]

    @property
    def train_inputs(self) -> tuple[Tensor]:
        """The transformed points: ``[..., n, d]``, or ``[..., m, n, d]`` for several outputs."""
        x, y, _ = self._all_tasks()
        return (x.expand(*y.shape, -1).squeeze(-3).to(self._X.dtype, copy=True),)

    @property
    def train_targets(self) -> Tensor:
        """The transformed outcomes: ``[..., n]``, or ``[..., m, n]`` for several outputs."""
        return self._all_tasks().y.squeeze(-2).to(self._Y.dtype, copy=True)

    @property
    def likelihood(self) -> ReadOnlyLikelihood:
        """Its ``noise`` is the learned variance, or the known ones, in transformed units."""
        noise = self._known_noise() if self._has_known_noise else self.noise[..., None]
        return ReadOnlyLikelihood(noise.squeeze(-2))

    @property
    def _original_train_inputs(self) -> Tensor:
        return self._X

    def _known_noise(self) -> Tensor:
        return self._all_tasks().noise(self.noise)

    def _all_tasks(self) -> Tasks:
        self._notice_changes()
        return self._tasks(self._X, self._Y, self._Yvar)

    def _tasks(self, X: Tensor, Y: Tensor, Yvar: Tensor | None) -> Tasks:
        """Transform observations, and make a task of each output."""
        if hasattr(self, "input_transform"):
            X = self.input_transform.preprocess_transform(X)
        if hasattr(self, "outcome_transform"):
            Y, Yvar = self.outcome_transform(Y, Yvar, X=X)
        if Yvar is not None:
            Yvar = Yvar.clamp(min=min_fixed_noise.value(Yvar.dtype)).double().mT
        return Tasks(X.double().unsqueeze(-3), Y.double().mT, Yvar)

    def _hyperparameters(self) -> Hyperparameters:
        values = (self.constant, self.lengthscale, self.noise)
        return Hyperparameters(*(value.to(torch.float64, copy=True) for value in values))

    def _fit(self) -> None:
        found = fitting.fit(self._all_tasks(), self._hyperparameters())
        for name, value in found._asdict().items():
            setattr(self, name, value.to(self._X.dtype, copy=True))
        self._notice_changes()
        self._is_fitted = True

    def _notice_changes(self) -> None:
        """Forget the process and the fit, if a hyperparameter or a transform has been changed."""
        if self._settings() == self._noted_settings:
            return
        for transform in self.children():
            transform.eval()
        self._noted_settings = self._settings()
        self._process = None
        self._is_fitted = False

    def _settings(self) -> list[Any]:
        """Values, and not version counters, which miss a write to a tensor's ``data``."""
        values = [getattr(self, name).tolist() for name in Hyperparameters._fields]
        return values + [_contents(transform) for transform in self._modules.values()]

    def _conditioned(self) -> Process:
        if self._process is None:
            # It outlives the caller's mode, and a later call may want gradients.
            with torch.inference_mode(False), torch.enable_grad():
                self._process = condition(self._all_tasks(), self._hyperparameters())
        return self._process

    def _copy(self) -> Self:
        """A model with the same observations, whose tensors keep their autograd history."""
        model = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set):  # a module's tables of buffers, parts and hooks
                object.__setattr__(model, name, value.copy())
        model._modules = copy.deepcopy(self._modules)
        for name in Hyperparameters._fields:
            setattr(model, name, getattr(self, name).clone())
        return model

    def train(self, mode: bool = True) -> Self:
        """Set the flag alone: in training mode the transforms would adapt to the queries.

        Args:
            mode: the new value of ``training``.
        """
        self.training = mode
        return self

    def __call__(self, *inputs: Tensor, **options: Any) -> NoReturn:
        raise NotImplementedError(
            "fastvrf's SingleTaskGP cannot be called. It comes fitted, so delete any training "
            "loop, and predict with model.posterior(X)"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("likelihood", "covar_module", "mean_module"):
            checks.require_defaults(**{name: value})
        super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self._X
        super()._apply(fn, recurse)
        if self._X is not before:  # acquisition functions call ``to`` at every evaluation
            self._process = None
        return self

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._process = None
        self._is_fitted = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_process": None}


def _contents(module: Module | None) -> list[Any]:
    """A module's class, mode and values, with those of its parts."""
    if module is None:
        return []
    tensors = (*module._buffers.values(), *module._parameters.values())
    values = [tensor.tolist() for tensor in tensors if tensor is not None]
    return [type(module), module.training, values, *map(_contents, module._modules.values())]
