"""Keeps a run folder up to date, in an order that leaves it whole after a kill at any moment."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fastvrf import _distributed as distributed
from fastvrf._files import write_atomically
from fastvrf.errors import InputError
from fastvrf.runs.checkpoint import Checkpoint, write_checkpoint
from fastvrf.runs.folder import CHECKPOINT, RECORD, WEIGHTS, create_run, save_weights
from fastvrf.runs.metrics import METRICS, as_lines
from fastvrf.runs.record import RunRecord

LOCK = ".lock"
STAGE = ".new.partial"  # the folder in which a run waits to replace another
FILES = (RECORD, METRICS, WEIGHTS, CHECKPOINT)  # in the order of writing


@contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Keep other trainings out of the folder. The system lets go of it when the process dies."""
    if distributed.rank():
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another fastvrf train is writing {folder}") from error
    with held:
        for name in FILES:
            for partial in folder.glob(f".{name}.*.partial"):  # left by a kill
                partial.unlink()
        shutil.rmtree(folder / STAGE, ignore_errors=True)
        yield


class RunWriter:
    """Saves checkpoints, in the first process. Until the first, no run is made or replaced."""

    def __init__(self, folder: Path, record: RunRecord, resumes: bool) -> None:
        self.folder = folder
        self.record = record
        self.has_run = resumes  # the folder holds this run's record

    def save(self, checkpoint: Checkpoint) -> None:
        if distributed.rank() == 0:
            self._write(checkpoint)
        self.has_run = True

    def _write(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint. The first one creates the run, or replaces the folder's old one."""
        if not self.has_run:
            if any((self.folder / name).exists() for name in FILES):
                return self._replace_run(checkpoint)
            create_run(self.folder, self.record)
        _update(self.folder, checkpoint)

    def _replace_run(self, checkpoint: Checkpoint) -> None:
        """Replace the old run, but only once the new one is on the disk, which may be full."""
        stage = self.folder / STAGE
        try:
            create_run(stage, self.record)
            _update(stage, checkpoint)
            for name in FILES[::-1]:
                (self.folder / name).unlink(missing_ok=True)
            for name in FILES:
                if (stage / name).exists():
                    (stage / name).replace(self.folder / name)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _update(folder: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint's metrics, its kept weights, and itself unless the run has finished."""
    # Whole, because a killed run may have logged steps that are now being taken again.
    write_atomically(folder / METRICS, as_lines(checkpoint.records))
    save_weights(folder, checkpoint.kept)
    if checkpoint.progress.status == "finished":
        (folder / CHECKPOINT).unlink(missing_ok=True)
    else:
        write_checkpoint(folder / CHECKPOINT, checkpoint)
