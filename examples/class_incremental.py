"""Class-incremental learning on a stream: two new digits at a time, and no old example kept."""

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import one_hot

from fastvrf.nn import RandomFeatures, StreamingRidge

BATCH_SIZE = 32

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.data).float() / 16  # in practice, a frozen backbone's features
labels = torch.tensor(digits.target)
held_out = torch.rand(len(labels)) < 0.3

model = StreamingRidge(RandomFeatures(64, 512, activation="relu"))
for classes in range(2, 11, 2):
    new = ~held_out & (labels >= classes - 2) & (labels < classes)
    for x, y in zip(images[new].split(BATCH_SIZE), labels[new].split(BATCH_SIZE), strict=True):
        model.update(x, one_hot(y, classes))
    ridge = model.choose_ridge(torch.logspace(-3, 2, 11))

    test = held_out & (labels < classes)
    accuracy = (model(images[test]).argmax(1) == labels[test]).float().mean()
    print(f"{classes} classes: accuracy {accuracy:.1%}, with ridge {ridge:.2g}")
