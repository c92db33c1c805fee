"""Training, evaluation and run folders. Only the names in ``__all__`` are public."""

from fastvrf.evaluation.embedding import embed
from fastvrf.evaluation.evaluate_model import evaluate
from fastvrf.evaluation.scoring import Score
from fastvrf.runs.folder import load_model
from fastvrf.training.train_model import train

__all__ = ["Score", "embed", "evaluate", "load_model", "train"]
