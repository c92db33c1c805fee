"""The base of all encoders, which turn rows, images or texts into features."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.io.levels import Levels
from fastvrf.errors import InputError
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_head import RunHead

IMAGE_BATCH = 16
OnProgress = Callable[[float], object]  # is told the share that is done
OnUnreadable = Callable[[InputError], None] | None  # is told of each damaged image; None raises


def ignore_progress(done: float) -> None:
    """Show no progress."""


class FeatureBatch(NamedTuple):
    """Encoded inputs. The estimators' methods that predict take one in place of ``X``."""

    names: Sequence[str]  # of each input, for the user
    features: Tensor  # [m, d]
    done: float = 1.0  # the share of all the inputs that has been read

    def rows(self, places: np.ndarray) -> "FeatureBatch":
        return FeatureBatch([self.names[place] for place in places], self.features[places])


class Encoder:
    """Takes rows of numbers as they are. Every encoder gives float64 features on the CPU."""

    takes_images = False
    takes_texts = False
    changes_rows = False  # whether a row's features are other than its numbers

    def __init__(self) -> None:
        self.levels: Levels = {}  # of images with more than 8 bits; the examples set them
        self.head: RunHead | None = None  # a run's, if that is to predict

    def encode_rows(self, rows: np.ndarray) -> Tensor:
        """The features of rows of numbers, ``[n, d]``."""
        return torch.from_numpy(np.array(rows, dtype=np.float64))

    def encode_texts(
        self, texts: Sequence[str], on_progress: OnProgress = ignore_progress
    ) -> Tensor:
        """The features of texts, ``[n, d]``."""
        raise InputError("a trained run takes no column of text")

    def encode_images(
        self, paths: Sequence[Path], on_unreadable: OnUnreadable = None
    ) -> Iterator[FeatureBatch]:
        """The features of image files, a batch at a time."""
        self.require_takes_images(paths[0])
        for start in range(0, len(paths), IMAGE_BATCH):
            names, images = [], []
            for path in paths[start : start + IMAGE_BATCH]:
                try:
                    images.append(self._read_image(path))
                    names.append(str(path))
                except InputError as error:
                    if on_unreadable is None:
                        raise
                    on_unreadable(error)
            if names:
                done = min((start + IMAGE_BATCH) / len(paths), 1)
                yield FeatureBatch(names, self._run_network(torch.stack(images)), done)

    def require_takes_images(self, image: object) -> None:
        """Refuse images, naming this one, unless the encoder takes them."""
        if not self.takes_images:
            raise InputError(f"{image} is an image, but the model takes rows of numbers or words")

    def require_few_examples(self, examples: int) -> None:
        """Refuse more examples than the encoder's head can take, before any is encoded."""

    def to_record(self) -> ModelRecord:
        """The description and weights from which ``restore_encoder`` makes it again, offline."""
        return ModelRecord({"encoder": {"kind": "none"}})

    def _read_image(self, path: Path) -> Tensor:
        """An image file as the network takes it: ``[channels, side, side]`` in 0..1."""
        raise NotImplementedError

    def _run_network(self, inputs: Tensor) -> Tensor:
        """The features of a batch of the network's own inputs."""
        raise NotImplementedError
