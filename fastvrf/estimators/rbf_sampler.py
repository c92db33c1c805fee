"""A drop-in for scikit-learn's ``RBFSampler``."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import kernel_approximation
from sklearn.utils.validation import check_is_fitted

from fastvrf.estimators.arrays import checked_queries, to_tensor
from fastvrf.ops.rff.features import rff_features


class RBFSampler(kernel_approximation.RBFSampler):
    """Random Fourier features of the RBF kernel: scikit-learn's class, on ``rff_features``.

    ``fit`` is the original's, so a seed gives the same ``random_weights_`` and ``random_offset_``.

    Args:
        gamma: the γ of exp(−γ ‖x − x′‖²), or ``"scale"`` for 1 / (columns · the variance of X).
        n_components: the number of features.
        random_state: a seed or a ``numpy.random.RandomState``, for the frequencies and phases.

    Example:
        >>> import numpy as np
        >>> RBFSampler(gamma=0.5, n_components=64, random_state=0).fit_transform(np.eye(3)).shape
        (3, 64)
    """

    def transform(self, X: Any) -> np.ndarray:
        """Compute the features, ``[n, n_components]``.

        Args:
            X: rows, ``[n, d]``. Sparse ones stay sparse, and take scikit-learn's own product.
        """
        if "random_weights_" not in vars(self):
            check_is_fitted(self)
        if issparse(X):
            return super().transform(X)
        X = checked_queries(self, X)
        dtype = np.result_type(X, self.random_weights_)
        if dtype != np.float32:
            dtype = np.dtype(np.float64)
        omega = to_tensor(self.random_weights_, dtype).mT
        bias = to_tensor(self.random_offset_, dtype)
        return rff_features(to_tensor(X, dtype), omega, bias).numpy()
