"""What a figure is drawn from. This module does not import matplotlib."""

from typing import NamedTuple

from fastvrf.evaluation.stored_run import RunEvaluator


class LabeledRun(NamedTuple):
    """A stored run that is ready to be scored, with its name in a figure."""

    label: str
    evaluator: RunEvaluator

    @property
    def is_univariate_regression(self) -> bool:
        """Whether its tasks are functions of one variable, which can be drawn as curves."""
        data = self.evaluator.config.data
        return data.input_shape == (1,) and not data.has_classes
