"""Scoring a model in the middle of its training, on the same episodes each time."""

from typing import NamedTuple

from fastvrf import _distributed as distributed
from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import Tasks, TaskShape
from fastvrf.evaluation.scoring import NotFiniteError, evaluation_shape, score_tasks
from fastvrf.methods.method import Method
from fastvrf.runs.config import Config

MOST_EPISODES, FEWEST_EPISODES = 500, 20
FLOATS = 2**32  # over all episodes. It binds where every task runs the backbone, as MAML's do.


class Validation(NamedTuple):
    tasks: Tasks
    shape: TaskShape
    episodes: int

    @classmethod
    def plan(cls, model: Method, tasks: Tasks, config: Config) -> "Validation":
        """At the training way, or with every class if there are fewer, and the training shot."""
        way = config.way
        if isinstance(tasks, ClassTasks):
            way = min(way, max(2, len(tasks.names)))
        shape = evaluation_shape(tasks, way, config.shot)
        affordable = FLOATS // model.floats_per_task(shape)
        return cls(tasks, shape, min(MOST_EPISODES, max(FEWEST_EPISODES, affordable)))

    def score(self, model: Method) -> dict[str, float] | None:
        """None if the predictions are not finite. Leaves the model in training mode."""
        distributed.take_first(model.buffers())  # the batch-norm statistics that are saved
        try:
            score = score_tasks(model, self.tasks, self.shape, self.episodes)
        except NotFiniteError:
            return None
        finally:
            model.train()
        return {score.metric: score.mean, "ci95": score.ci95}
