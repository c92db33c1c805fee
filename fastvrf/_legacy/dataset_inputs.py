"""``DatasetInputs`` as 0.2.0 pickled it, within tasks: it did not know the size of a label."""

from typing import Any


def upgraded_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled reader's attributes, with labels of one number unless it says otherwise."""
    return {"label_size": 1} | attributes
