"""The base classes of the few-shot methods.

A model passes through four stages, and ``Method`` is written in their order.

1. **Made.** It has a backbone and the options that its user gave, and knows nothing of the data.
2. **Built,** once, when it first meets tasks or loads a ``state_dict``. ``build_from`` settles the
   other options by the recipe, and ``build`` makes the parameters.
3. **Trained.** Training has it measure the targets' units, and then calls ``forward`` on each
   ``training_batch``. Afterwards the model carries what its run knows of the data.
4. **Asked.** ``predict`` is ``features_of`` and then ``predict_from_features``. Evaluation calls
   the two apart, so that it embeds each input once.

The hooks that a subclass writes see standardized numbers. All other methods take and give the
user's units.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from fastvrf._legacy import state_dicts as legacy
from fastvrf._torch_compat import BatchNorm
from fastvrf.data.episodes import Episode, Tasks, TaskShape
from fastvrf.data.preprocessing import Preprocessing
from fastvrf.data.trained_classes import TrainedClasses
from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import DataSpec, Standardizer, describe
from fastvrf.methods.frozen import hold_frozen_buffers
from fastvrf.methods.losses import is_regression_for, prediction_loss, with_class_numbers
from fastvrf.methods.options import MethodOptions, Values, require_built_with, without_none
from fastvrf.methods.own_parts import by_name
from fastvrf.methods.partial_weights import is_state_dict, is_whole, marked_as_partial
from fastvrf.methods.placement import like_weights
from fastvrf.methods.recipes import recipe, recipe_name
from fastvrf.methods.spec import FeatureCount, ModelSpec
from fastvrf.methods.turns import take_turns

TASK_FLOATS = 2**28  # above this, evaluation takes a task's queries in parts


class Outcome(NamedTuple):
    """What a method gives for a batch of tasks.

    Attributes:
        predictions: logits or real values, ``[T, m, C]``.
        losses: weighted scalars by name, whose sum is minimized.
    """

    predictions: Tensor
    losses: dict[str, Tensor]


class Method(nn.Module, ABC):
    """A backbone that embeds each point alone, and a way to solve tasks from the features.

    A subclass gives ``predict_embedded``. It may also override ``build``, ``encode``,
    ``forward_embedded``, ``learning_rate_factor`` and ``floats_per_task``.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``, which are flattened.
        **options: the method's own. Those that are left out, or None, come from the recipe of the
            first tasks that the model meets.

    Attributes:
        regresses: whether the method can do regression as well as classification.
        options: the record of the method's options, once the model has met its data.
        preprocessing: of a model that was trained or loaded, how files become its inputs.

    Example:
        >>> class Attention(Method):
        ...     def predict_embedded(self, support, support_y, query):
        ...         return (query @ support.mT).softmax(-1) @ support_y
        >>> x, y = torch.randn(4, 10, 3), torch.randn(4, 10, 1)
        >>> Attention(torch.nn.Linear(3, 16)).predict(x[:, :6], y[:, :6], x[:, 6:]).shape
        torch.Size([4, 4, 1])
    """

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    method_name: ClassVar[str | None] = None  # in --method, and in recipes, which subclasses share
    regresses: ClassVar[bool] = True
    takes_turns: ClassVar[bool] = True  # its loss tells the support from the queries
    made_in_training: ClassVar[tuple[str, ...]] = ("standardizer",)  # children, by name
    _trained_seed = 0  # of its training, which also decides the draws that an evaluation asks for

    def __init__(self, backbone: nn.Module, **options: Any) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise TypeError(f"backbone is a {type(backbone).__name__}; it must be an nn.Module")
        self.backbone = backbone
        self.given_options = self._checked_options(options)
        self.command_spec: ModelSpec | None = None  # how `fastvrf train` made it, if it did

        # Set when it is built.
        self.is_built = False
        self.options: Any = None  # an instance of `Options`
        self.defaulted_options: set[str] = set()  # neither given nor stored, so the recipe's
        self.data_spec: DataSpec | None = None

        # Set by training, and by loading a run.
        self.standardizer: Standardizer | None = None
        self.preprocessing: Preprocessing | None = None
        self.trained_shape: TaskShape | None = None
        self.trained_image_shape: tuple[int, ...] | None = None
        self.trained_classes = TrainedClasses()

        self.turns = 1  # training raises it only while it runs, as turns need the sampler's order
        self.is_transductive = False
        self.register_state_dict_post_hook(_note_data)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from fastvrf._legacy.methods import upgraded_pickle  # which imports the subclasses

        super().__setstate__(upgraded_pickle(self, state))

    # The hooks of a subclass.

    def build(self, data: DataSpec) -> None:
        """Make the parameters that depend on the data. Called once, before the first task."""

    def encode(self, inputs: Tensor) -> Tensor:
        """Do the work on ``[N, *input]`` that no task changes. Evaluation does it once an input."""
        return self.backbone(inputs).flatten(1)

    @abstractmethod
    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        """Return logits or real predictions, ``[T, m, C]``.

        Args:
            support: what ``encode`` gave for the support points, ``[T, n, d]``.
            support_y: their one-hot or real targets, ``[T, n, C]``.
            query: what it gave for the queries, ``[T, m, d]``.
        """

    def forward_embedded(self, embedded: Episode) -> Outcome:
        """Return the losses of encoded tasks: by default cross-entropy or mean squared error."""
        predictions = self.predict_embedded(*embedded[:3])
        return Outcome(predictions, {"prediction": prediction_loss(predictions, embedded.query_y)})

    def learning_rate_factor(self, parameter: str) -> float:
        """Return the named parameter's learning rate, over that of the training."""
        return 1.0

    def floats_per_task(self, shape: TaskShape) -> int:
        """Estimate how many numbers ``predict_embedded`` holds for one task, to size batches."""
        support = shape.way * shape.shot
        points = shape.way * (shape.shot + shape.queries)
        width = self.data_spec.width if self.data_spec else 1
        return 2 * points * (support + 1) * width

    # Building.

    def prepare(self, tasks: Tasks | Episode, preset: str = "default") -> Self:
        """Build the model for these training tasks, as ``train`` and a first call would.

        Call it before you give ``parameters()`` to your own optimizer.

        Args:
            tasks: the training tasks, or an episode of them.
            preset: the recipe that the unset options come from, ``"default"`` or ``"paper"``.
        """
        self.build_for(tasks, preset)
        if not isinstance(tasks, Episode) and (self._is_untrained() or self.standardizer):
            self.fit_target_units(tasks)
        return self

    def build_for(self, tasks: Tasks | Episode, preset: str = "default") -> None:
        """Build the model from the tasks' shapes and recipe alone, so they may be held out."""
        is_regression = isinstance(tasks, Episode) and is_regression_for(self.data_spec, tasks)
        data = describe(self.backbone, tasks, one_hot_is_real=is_regression)
        self.build_by_preset(tasks, data, preset)

    def build_by_preset(self, tasks: Tasks | Episode, data: DataSpec, preset: str) -> None:
        """Build from the preset's recipe, and refuse a new model that was built without it."""
        values = self.recipe_for(tasks, data, preset)
        self.build_from(data, values)
        if preset == "default" or not self.options or self.trained_shape:
            return
        wanted = self.Options.settle(self.given_options, values, data, self.backbone)
        cure = f"call prepare(tasks, {preset!r}) before anything else"
        require_built_with(vars(self.options), vars(wanted), f"preset={preset!r}", cure)

    def recipe_for(self, tasks: Tasks | Episode | None, data: DataSpec, preset: str) -> Values:
        """Return this method's recipe for tasks of these shapes, by where they came from."""
        name = recipe_name(getattr(tasks, "origin", None), data.has_classes, data.input_shape)
        return recipe(name, self.method_name, preset)

    def build_from(
        self, data: DataSpec, values: Values | None = None, stored: Values | None = None
    ) -> None:
        """Settle the options and ``build``. A model that is built is only checked against the data.

        Args:
            data: the shapes of the tasks.
            values: their recipe; by default that of tasks that were made in Python.
            stored: the options of a run or a ``state_dict``, which outrank the recipe.
        """
        self._require_suited(data)
        if not self.is_built:
            if values is None:
                values = self.recipe_for(None, data, "default")
            chosen = without_none(stored or {}) | self.given_options
            self.options = self.Options.settle(chosen, values, data, self.backbone)
            with like_weights(self):
                self.build(data)
            self.defaulted_options = set(self.Options.names()) - set(chosen)
            self.is_built = True
        elif stored:
            options = self.stored_options()
            defaulted = {name: x for name, x in options.items() if name in self.defaulted_options}
            require_built_with(defaulted, stored, "the run", "let it meet no data before the run")
            self.defaulted_options = self.defaulted_options - set(stored)
        self.data_spec = self.data_spec or data

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of one input, once the model has met its data."""
        return self.data_spec.input_shape if self.data_spec else None

    def stored_options(self) -> Values:
        """Return the settled options as a run stores them, with a function by its name."""
        return by_name(vars(self.options)) if self.options else {}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Load weights as any module does. A model that has met no data is built as they were.

        Args:
            state_dict: the weights.
            strict: False lets them be only some of the model's. The rest then stays as it is.
            assign: take the tensors themselves, and do not copy their values.
        """
        weights = state_dict if strict else marked_as_partial(state_dict)
        return super().load_state_dict(weights, strict, assign)

    # Training.

    def set_base_classes(self, count: int) -> None:
        """Size the parameters that depend on the number of training classes, if there are any."""

    def scales_targets(self) -> bool:
        """Return whether training standardizes the targets without being asked to."""
        return False

    def add_standardizer(self) -> Standardizer:
        """Return the model's standardizer, after adding an unfitted one if it has none."""
        assert self.data_spec is not None
        if self.standardizer is None:
            with like_weights(self):
                self.standardizer = Standardizer(self.data_spec)
        return self.standardizer

    def fit_target_units(self, tasks: Tasks) -> None:
        """Measure the targets of these training tasks, if the model awaits their units."""
        if self.standardizer:
            self.standardizer.fit_targets(tasks)

    def training_batch(
        self, tasks: Tasks, shape: TaskShape, seed: int, indices: range, augment: bool
    ) -> Episode:
        """Draw what ``forward`` is trained on in one step."""
        return tasks.sample(shape, seed, indices, augment)

    def train(self, mode: bool = True) -> Self:
        """Set the mode as any module does, but let frozen parts of the backbone keep their buffers.

        Args:
            mode: True for training, and False for evaluation.
        """
        super().train(mode)
        if mode:
            hold_frozen_buffers(self.backbone)
        return self

    def forward(self, episode: Episode) -> Outcome:
        """Return the predictions for a batch of tasks, and the losses to train on."""
        episode = with_class_numbers(episode, self.data_spec)
        support, query = self.task_features(*episode)
        support_y = self._standardized(episode.support_y)
        embedded = Episode(support, support_y, query, self._standardized(episode.query_y))
        turns = self.turns if self.training else 1
        predictions, losses = self.forward_embedded(take_turns(embedded, turns))
        return Outcome(self._in_users_units(predictions[::turns]), losses)

    # Predicting.

    def predict(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """Return logits or real predictions, ``[T, m, C]``, for an Episode's first three fields."""
        support, query = self.task_features(support_x, support_y, query_x)
        return self.predict_from_features(support, support_y, query)

    def features_of(self, inputs: Tensor) -> Tensor:
        """Return what ``encode`` gives for inputs in the user's units, ``[N, *input]``."""
        return self.encode(self.standardizer.inputs(inputs) if self.standardizer else inputs)

    def task_features(
        self, support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Any = None
    ) -> tuple[Tensor, ...]:
        """Embed support and queries in one pass, so that batch norm treats them alike."""
        self._check_inputs(support_x, query_x)
        if not self.is_built:
            self._build_in_first_call(Episode(support_x, support_y, query_x, query_y))
        points = torch.cat([support_x, query_x], 1)
        features = self.features_of(points.flatten(0, 1)).unflatten(0, points.shape[:2])
        return features.tensor_split([support_x.shape[1]], 1)

    def predict_from_features(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        """Return what ``predict`` does, from the points' ``features_of``."""
        predictions = self.predict_embedded(support, self._standardized(support_y), query)
        return self._in_users_units(predictions)

    def cost_per_task(self, shape: TaskShape) -> int:
        """Estimate how many numbers are computed for one task, whether or not they are held.

        It sets the episodes of a validation, so a run resumes on the same ones only if it is kept.
        """
        return self.floats_per_task(shape)

    def query_parts(self, shape: TaskShape) -> int:
        """Return into how many parts evaluation cuts a task's queries, to bound its memory."""
        for_support = self.floats_per_task(shape._replace(queries=0))
        for_queries = self.floats_per_task(shape) - for_support
        # Each part repeats the support's work, so none is made smaller than the support.
        return math.ceil(for_queries / max(TASK_FLOATS, for_support)) or 1

    def redraw_features(
        self, bases: FeatureCount, samples: int = 1, hadamard: bool | None = None
    ) -> None:
        """Predict from now on with the mean over ``samples`` new sets of random features."""
        raise InputError(
            f"{type(self).__name__} has no random features for {named('bases')}, "
            f"{named('samples')} or {named('hadamard')}"
        )

    def make_transductive(self) -> None:
        """Make batch norm take its statistics from all of a task's points from now on."""
        norms = [module for module in self.modules() if isinstance(module, BatchNorm)]
        if not norms:
            raise InputError(f"{named('transductive')} changes batch norm, and this model has none")
        for norm in norms:
            norm.running_mean = norm.running_var = None
        self.is_transductive = True

    # For this class and its subclasses.

    def _checked_options(self, options: Values) -> Values:
        """Return the options that are set, in their fields' types."""
        names = self.Options.names()
        if unknown := sorted(set(options) - set(names)):
            cure = f"its options are {', '.join(names)}" if names else "it has no options"
            raise TypeError(f"{type(self).__name__} takes no {unknown[0]}; {cure}")
        return self.Options.check(without_none(options))

    def _require_suited(self, data: DataSpec) -> None:
        """Refuse regression for a method of classes, or the other kind of task than before."""
        name = type(self).__name__
        if not (data.has_classes or self.regresses):
            raise InputError(f"{name} needs classes, but the data set is regression")
        if self.data_spec and self.data_spec.has_classes != data.has_classes:
            kinds = {False: "regression", True: "classification"}
            built, asked = kinds[self.data_spec.has_classes], kinds[data.has_classes]
            raise InputError(f"this {name} was built for {built}, not {asked}")

    def _is_untrained(self) -> bool:
        """Return whether it is known that no weight depends on the targets' units yet."""
        return False

    def _standardized(self, targets: Tensor) -> Tensor:
        return self.standardizer.targets(targets) if self.standardizer else targets

    def _in_users_units(self, predictions: Tensor) -> Tensor:
        return self.standardizer.restore(predictions) if self.standardizer else predictions

    def _check_inputs(self, support_x: Tensor, query_x: Tensor) -> None:
        """Refuse inputs that are not of the same tasks, and warn of images of a new size."""
        support, query = list(support_x.shape), list(query_x.shape)
        if min(len(support), len(query)) < 2 or (support[0], support[2:]) != (query[0], query[2:]):
            raise ValueError(
                f"support_x has shape {support} and query_x has shape {query}; they must be "
                "[T, n, *input] and [T, m, *input], with T = 1 for a single task"
            )
        if self.trained_image_shape and self.trained_image_shape != support_x.shape[2:]:
            warnings.warn(
                f"the images have shape {support[2:]}, but the model was trained on "
                f"{list(self.trained_image_shape)}; resize them, or expect a lower accuracy",
                stacklevel=4,
            )

    def _build_in_first_call(self, episode: Episode) -> None:
        """Build the model, and warn if a training loop's optimizer will miss the new parameters."""
        before = set(self.parameters())
        self.build_for(episode)
        if self.training and episode.query_y is not None and set(self.parameters()) - before:
            warnings.warn(
                f"{type(self).__name__} has only now made some of its parameters, which an "
                "optimizer that was made earlier will not train; call prepare(tasks) first",
                stacklevel=6,
            )

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        _build_as_noted(self, state, prefix, metadata)
        if is_whole(state, metadata):
            errors = rest[-1]
            errors.extend(legacy.doubts(self, state, prefix, metadata))
        keys = (key.removeprefix(prefix) for key in state if key.startswith(prefix))
        self._match_parts({key.split(".")[0] for key in keys}, is_state_dict(metadata))
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _match_parts(self, parts: set[str], is_state_dict: bool) -> None:
        """Add or remove optional children, to match the weights that are about to be loaded.

        Args:
            parts: the children and parameters that the weights are for.
            is_state_dict: they came from ``state_dict``. A plain dict may hold only some weights.
        """
        if "standardizer" in parts and self.data_spec:
            self.add_standardizer()


class BayesianMethod(Method):
    """A method that also says how sure it is. A subclass gives ``predict_embedded_variance``."""

    @abstractmethod
    def predict_embedded_variance(
        self, support: Tensor, support_y: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the predictions and the variance of an observation, from what ``encode`` gave."""

    def predict_with_variance(
        self, support_x: Tensor, support_y: Tensor, query_x: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what ``predict`` does, and the variance of an observation: both ``[T, m, C]``."""
        support, query = self.task_features(support_x, support_y, query_x)
        return self.moments_from_features(support, support_y, query)

    def moments_from_features(
        self, support: Tensor, support_y: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what ``predict_with_variance`` does, from the points' ``features_of``."""
        targets = self._standardized(support_y)
        mean, variance = self.predict_embedded_variance(support, targets, query)
        if self.standardizer:
            variance = variance * self.standardizer.target_std.square()
        return self._in_users_units(mean), variance


def require_method(model: object) -> None:
    """Refuse a model that is not a ``Method``."""
    if not isinstance(model, Method):
        raise TypeError(
            f"model is a {type(model).__name__}; it must be a Method, such as ProtoNet(backbone)"
        )


def _note_data(model: Method, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """Write what the model was built from into the metadata of its ``state_dict``."""
    if model.data_spec:
        metadata["data"] = model.data_spec._asdict()
        metadata["options"] = model.stored_options()


def _build_as_noted(model: Method, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
    """Build a model that has seen no data as the saved one was built, so that it can load."""
    if "data" in metadata and not model.is_built:
        model.build_from(DataSpec(**metadata["data"]), stored=metadata.get("options"))
