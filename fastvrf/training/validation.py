"""Scoring a model in the middle of its training, on the same episodes each time."""

from typing import NamedTuple

from fastvrf import _distributed as distributed
from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import Tasks, TaskShape
from fastvrf.evaluation.scoring import NotFiniteError, evaluation_shape, score_tasks
from fastvrf.methods.method import Method
from fastvrf.runs.config import TrainingConfig

MOST_EPISODES = 500
FEWEST_EPISODES = 20
MOST_COST = 2**32  # of all episodes. It binds where every task runs the backbone, as MAML's do.


class Validation(NamedTuple):
    """Which episodes every validation of a training scores."""

    tasks: Tasks
    shape: TaskShape
    episodes: int

    @classmethod
    def plan(cls, model: Method, tasks: Tasks, config: TrainingConfig) -> "Validation":
        """Plan for the training's way and shot, or for every class if there are fewer."""
        way = config.way
        if isinstance(tasks, ClassTasks):
            way = min(way, max(2, len(tasks.names)))
        shape = evaluation_shape(tasks, way, config.shot)
        affordable = MOST_COST // model.cost_per_task(shape)
        return cls(tasks, shape, min(MOST_EPISODES, max(FEWEST_EPISODES, affordable)))

    def score(self, model: Method) -> dict[str, float] | None:
        """Return the score, or None if it is not finite. Leaves the model in training mode."""
        distributed.take_first(model.buffers())  # the batch-norm statistics that are saved
        try:
            score = score_tasks(model, self.tasks, self.shape, self.episodes)
        except NotFiniteError:
            return None
        finally:
            model.train()
        return {score.metric: score.mean, "ci95": score.ci95}
