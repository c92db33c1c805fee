"""Class-incremental learning on a stream: two new digits at a time, and no old example kept."""

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import one_hot

from fastvrf.nn import RandomFeatures, StreamingRidge

torch.manual_seed(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16  # in practice, a frozen backbone's features
held_out = torch.rand(len(labels)) < 0.3

model = StreamingRidge(RandomFeatures(64, 512, activation="relu"))
for classes in range(2, 11, 2):
    new = ~held_out & (labels >= classes - 2) & (labels < classes)
    for x, y in zip(images[new].split(32), labels[new].split(32), strict=True):
        model.update(x, one_hot(y, classes))
    ridge = model.choose_ridge(torch.logspace(-3, 2, 11))

    seen = held_out & (labels < classes)
    accuracy = (model(images[seen]).argmax(1) == labels[seen]).float().mean()
    print(f"{classes} classes: accuracy {accuracy:.1%}, with ridge {ridge:.2g}")
