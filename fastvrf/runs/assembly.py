"""Makes a model from a config: a new one for ``fastvrf train``, or a run's own for its weights."""

from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.factory import features_from, make_backbone, make_method, with_endings
from fastvrf.methods.method import Method
from fastvrf.methods.registry import method_class
from fastvrf.methods.spec import ModelSpec
from fastvrf.runs.config import Config, DataConfig
from fastvrf.runs.pretrained import pretrained_backbone


def make_model(
    spec: ModelSpec, data: DataConfig, backend: str | None = None, *, blank: bool = False
) -> Method:
    """Make the method on its backbone, on the CPU and from torch's generator. It is not yet built.

    Args:
        spec: the names of the parts.
        data: of which only the shapes matter.
        backend: for a method that takes one.
        blank: stored weights will replace all of them, so no pretrained ones are fetched.
    """
    if spec.feature_shape is not None:
        raise InputError(
            f"the run's model, {spec.method} on {spec.backbone}, was made in Python, and a run "
            "never makes code load; make it again, and pass it as load_model(run, model)"
        )
    if not (method_class(spec.method).regresses or data.has_classes):
        method = named("method", spec.method)
        raise InputError(f"{method} needs classes, but the data set is regression")
    if spec.pretrained is None:
        backbone = make_backbone(spec, data.input_shape)
    else:
        backbone = pretrained_backbone(spec, data.input_shape, blank)
    return make_method(spec, with_endings(backbone, spec, data.input_shape), backend)


def build_as_in(model: Method, config: Config) -> None:
    """Build a model with the shapes of this run, and with its options where the model has none."""
    data = config.data
    features = config.model.feature_shape or features_from(model.backbone, data.input_shape)
    shapes = DataSpec(
        data.input_shape, tuple(features), data.has_classes, data.outputs, data.base_classes
    )
    model.build_from(shapes, stored=config.model.options)
    if data.base_classes:
        model.set_base_classes(data.base_classes)


def assemble(config: Config, backend: str | None = None, *, blank: bool = False) -> Method:
    """Make and build the model of a run. Its weights are those that the run began with."""
    model = make_model(config.model, config.data, backend, blank=blank)
    build_as_in(model, config)
    return model
