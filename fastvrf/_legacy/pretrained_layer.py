"""``Pretrained`` as releases stored it, in pickles and in the descriptions of runs and models."""

from typing import Any


def upgraded_description(description: dict[str, Any]) -> dict[str, Any]:
    """Return a description with every entry that its release left implied.

    0.1.0 gave every model square RGB images, and took the first token if it had no pooler.
    0.2.0 left the channels out for a model with no image processor.
    """
    implied = {
        "input_size": [description["image_size"]] * 2,
        "channels": [0, 1, 2],
        "class_token": True,
    }
    return description | {key: value for key, value in implied.items() if key not in description}


def upgraded_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled layer's attributes, with a whole description and persistent buffers."""
    attributes.pop("image_size", None)  # a copy of the description's
    return attributes | {
        "description": upgraded_description(attributes["description"]),
        "_non_persistent_buffers_set": set(),  # releases kept mean and std out of the state_dict
    }
