"""The backends, and the choice among them. Here the name ``torch`` is that of a subpackage."""

from fastvrf.backends.selection import BACKENDS, select

__all__ = ["BACKENDS", "select"]
