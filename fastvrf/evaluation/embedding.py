"""``embed``: a split's features, computed once for any number of evaluations."""

from dataclasses import dataclass

from fastvrf.data.checksums import tasks_checksum
from fastvrf.data.episodes import Episode, Tasks, require_tasks
from fastvrf.data.functions import FunctionTasks
from fastvrf.data.generators import seeded
from fastvrf.data.trained_classes import TrainedClasses, require_untrained
from fastvrf.errors import InputError, named
from fastvrf.evaluation.fingerprint import Fingerprint, differences, fingerprint
from fastvrf.evaluation.scoring import embed_inputs
from fastvrf.evaluation.variants import backbone_in_bfloat16
from fastvrf.methods.checks import require_seed
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.method import Method, require_method
from fastvrf.methods.placement import evaluating, first_weight


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EmbeddedTasks:
    """What ``embed`` gives, for ``evaluate`` to take in place of the tasks."""

    source: Tasks
    checksum: str  # of the source
    features: Tasks | None  # None for generated tasks, which are embedded as they are drawn
    bf16: bool
    data_spec: DataSpec
    made_with: Fingerprint
    changed_by_use: frozenset[str]  # what the backbone writes to and does not save, as a cache
    cleared_for: set[TrainedClasses]  # of the models so far, since a check reads every input

    def __repr__(self) -> str:
        return f"<EmbeddedTasks of {self.source!r}>"

    def require_usable_by(self, model: Method, seed: int) -> None:
        """Build the model if it is new. Refuse one that would embed otherwise, or knows a class."""
        if model.data_spec is None:
            build_seeded(model, self.source, seed)
        else:
            model.build_from(self.data_spec)  # which only refuses tasks of the other kind
        changed = differences(self.made_with, fingerprint(model))
        if changed := [path for path in changed if path not in self.changed_by_use]:
            raise InputError(
                f"the model's {changed[0]} has changed since the tasks were embedded, or another "
                "model embedded them; call embed again"
            )
        if model.trained_classes not in self.cleared_for:
            require_held_out(model, self.source)
            self.cleared_for.add(model.trained_classes)


def embed(model: Method, tasks: Tasks, *, bf16: bool = False, seed: int = 0) -> EmbeddedTasks:
    """Run the backbone once over the tasks' inputs, to ``evaluate`` them many times.

    The result serves any way, shot, number of features and precision, and any method on the same
    backbone. ``evaluate`` refuses it once the backbone's weights, buffers or settings have changed.

    Args:
        model: a method on a backbone. It runs in evaluation mode, and is left as it was.
        tasks: from ``load_dataset``, ``ClassTasks`` or ``RegressionTasks``.
        bf16: run the backbone in bfloat16; for GPUs, and CPUs with bfloat16 instructions.
        seed: decides any random distortions of a ``Dataset``, and parameters that are not yet made.

    Raises:
        ValueError: for a test or validation split with classes that the model was trained on.

    Example:
        >>> from fastvrf.data import ClassTasks
        >>> from fastvrf.methods import ProtoNet
        >>> from fastvrf.training import evaluate
        >>> labels = torch.arange(200) % 10
        >>> model = ProtoNet(torch.nn.Identity())
        >>> embedded = embed(model, ClassTasks(torch.eye(10)[labels], labels))
        >>> [evaluate(model, embedded, way=way).mean for way in (2, 10)]
        [100.0, 100.0]
    """
    require_method(model)
    require_tasks("tasks", tasks)
    require_seed(named("seed"), seed)
    require_held_out(model, tasks)
    build_seeded(model, tasks, seed)
    assert model.data_spec is not None
    before = fingerprint(model)
    device = first_weight(model).device
    with evaluating(model), seeded(seed, device), backbone_in_bfloat16(model, bf16):
        features = None if isinstance(tasks, FunctionTasks) else embed_inputs(model, tasks)
    after = fingerprint(model)
    return EmbeddedTasks(
        source=tasks,
        checksum=tasks_checksum(tasks),
        features=features,
        bf16=bf16,
        data_spec=model.data_spec,
        made_with=after,
        changed_by_use=frozenset(differences(before, after)).difference(model.state_dict()),
        cleared_for={model.trained_classes},
    )


def require_held_out(model: Method, tasks: Tasks) -> None:
    """Refuse a data set's test or validation split if the model was trained on a class of it."""
    origin = getattr(tasks, "origin", None)
    if origin and getattr(tasks, "split", "train") != "train":
        marks = model.trained_classes.marks_for(origin.dataset, origin.data)
        require_untrained(marks, tasks, origin.dataset)


def build_seeded(model: Method, tasks: Tasks | Episode, seed: int) -> None:
    """Build a model that has met no data, from the seed."""
    with seeded(seed):
        model.build_for(tasks)
