"""scikit-learn estimators for a few examples. Only the names in ``__all__`` are public."""

from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.loading import load
from fastvrf.estimators.regressor import FewShotRegressor

__all__ = ["FewShotClassifier", "FewShotRegressor", "load"]
