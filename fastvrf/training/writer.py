"""Keeps a run folder up to date, in an order that leaves it whole after a kill at any moment."""

from pathlib import Path

from fastvrf.data.files import write_atomically
from fastvrf.training.config import Config
from fastvrf.training.metrics import METRICS, as_lines
from fastvrf.training.runs import CHECKPOINT, create_run, save_checkpoint
from fastvrf.training.snapshot import Snapshot, write_snapshot


class RunWriter:
    """Until the first save, no run is made and none is replaced."""

    def __init__(self, folder: Path, config: Config, resumes: bool = False) -> None:
        self.folder, self.config, self.resumes = folder, config, resumes
        self.last: Snapshot | None = None

    def save(self, snapshot: Snapshot) -> None:
        if self.last is None:
            if not self.resumes:
                create_run(self.folder, self.config, overwrite=True)
            # A killed run may have logged steps past its checkpoint, which are to be taken again.
            write_atomically(self.folder / METRICS, as_lines(snapshot.records))
        else:
            with (self.folder / METRICS).open("ab") as file:
                file.write(as_lines(snapshot.records[len(self.last.records) :]))
        self.last = snapshot
        save_checkpoint(self.folder, snapshot.kept)
        if snapshot.progress.status == "finished":
            (self.folder / CHECKPOINT).unlink(missing_ok=True)
        else:
            write_snapshot(self.folder / CHECKPOINT, snapshot)
