"""Keeps a run folder up to date, in an order that leaves it whole after a kill at any moment."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fastvrf.data.errors import InputError
from fastvrf.data.files import write_atomically
from fastvrf.training import distributed
from fastvrf.training.config import Config
from fastvrf.training.metrics import METRICS, as_lines
from fastvrf.training.runs import CHECKPOINT, RECORD, WEIGHTS, create_run, save_checkpoint
from fastvrf.training.snapshot import Snapshot, write_snapshot

LOCK = ".lock"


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
        for name in (RECORD, WEIGHTS, CHECKPOINT, METRICS):
            for partial in folder.glob(f".{name}.*.partial"):  # left by a kill
                partial.unlink()
        yield


class RunWriter:
    """Until the first save, no run is made and none is replaced. Only the first process writes."""

    def __init__(self, folder: Path, config: Config, resumes: bool = False) -> None:
        self.folder, self.config, self.resumes = folder, config, resumes
        self.last: Snapshot | None = None

    def save(self, snapshot: Snapshot) -> None:
        if distributed.rank() == 0:
            self._write(snapshot)
        self.last = snapshot

    def _write(self, snapshot: Snapshot) -> None:
        if self.last is None and not self.resumes:
            create_run(self.folder, self.config, overwrite=True)
        # Whole, because a killed run may have logged steps that are now being taken again.
        write_atomically(self.folder / METRICS, as_lines(snapshot.records))
        save_checkpoint(self.folder, snapshot.kept)
        if snapshot.progress.status == "finished":
            (self.folder / CHECKPOINT).unlink(missing_ok=True)
        else:
            write_snapshot(self.folder / CHECKPOINT, snapshot)
