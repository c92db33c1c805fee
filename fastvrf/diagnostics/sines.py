"""The second half of ``fastvrf demo``: MetaVRF learns to fit sines."""

import torch

from fastvrf.data import load_dataset
from fastvrf.methods import MetaVRF
from fastvrf.methods.recipes import recipe
from fastvrf.nn.backbones import mlp
from fastvrf.runs.metrics import Record
from fastvrf.training import evaluate, train

EPISODES = 2000


class SineDemo:
    """A new MetaVRF with the sine recipe, to score before and after its training."""

    def __init__(self, backend: str | None, device: torch.device) -> None:
        values = recipe("sine", "metavrf")
        self.shot = values["shot"]
        self.tasks_per_step = values["batch_size"]
        self.device = device
        self.test_tasks = load_dataset("sine", "test", device=device)
        torch.manual_seed(0)
        self.model = MetaVRF(mlp((1,)), backend=backend).to(device)

    def score(self) -> str:
        """Score the model on the test tasks, and return that in words."""
        return str(evaluate(self.model, self.test_tasks, episodes=EPISODES))

    def train(self, steps: int) -> float:
        """Train the model, and return the seconds that its steps took."""
        records: list[Record] = []
        tasks = load_dataset("sine", device=self.device)
        train(self.model, tasks, steps=steps, callbacks=[records.append])
        return records[-1]["seconds"]
