"""``RandomFeatures`` as 0.1.0 pickled it: every feature was a cosine, so it had no activation."""

from typing import Any


def upgraded_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled layer's attributes, with the activation that its release implied."""
    return {"activation": "cos"} | attributes
