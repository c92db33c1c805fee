"""What earlier releases stored, and how it is read today. Each kind has a file."""

import sys

from fastvrf._legacy import estimator_names, model_names, posteriors

sys.meta_path += [estimator_names.FINDER, model_names.FINDER, posteriors.FINDER]
