import copy

import torch

from fastvrf.data import ClassTasks, TaskShape


def test_tasks_that_0_2_0_pickled_read_their_items_without_a_label_size():
    items = [(torch.tensor([float(row)]), torch.tensor([row % 2])) for row in range(8)]
    tasks = ClassTasks(items, torch.arange(8) % 2)
    expected = tasks.sample(TaskShape(2, 1, 2), 0, range(3))
    del tasks.inputs.label_size
    restored = copy.deepcopy(tasks)  # which restores its state as pickle does
    torch.testing.assert_close(restored.sample(TaskShape(2, 1, 2), 0, range(3)), expected)
