"""Progress that is shown only once the work has proved long."""

import time
from collections.abc import Callable
from contextlib import ExitStack

QUIET_SECONDS = 5.0


class LateProgress(ExitStack):
    """A context whose ``report`` starts a progress bar after some seconds, if it is ``shown``."""

    def __init__(self, label: str, shown: bool = True) -> None:
        super().__init__()
        self._label = label
        self._shown = shown
        self._begun = time.monotonic()
        self._report: Callable[..., None] | None = None

    def report(self, done: float, details: Callable[[], str] = str) -> None:
        """Report the share of the work that is done, as to ``progress_bar``."""
        if not self._shown or time.monotonic() < self._begun + QUIET_SECONDS:
            return
        if self._report is None:
            from fastvrf._progress import progress_bar  # the operators need only torch and numpy

            self._report = self.enter_context(progress_bar(self._label))
        self._report(done, details)
