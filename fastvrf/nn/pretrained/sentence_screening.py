"""Keeps a sentence encoder's settings from running code, fetching, or naming other files."""

from typing import Any

from fastvrf.nn.pretrained.loading import architecture_entries, refuse_quantized

# Of a Transformer module. Others, such as model_args, say how transformers is to load a model.
PLAIN_SETTINGS = (
    "do_lower_case",
    "document_length",
    "max_seq_length",
    "modality_config",
    "module_output_name",
    "processing_kwargs",
    "query_length",
    "transformer_task",
    "unpad_inputs",
)
# Entries that name code or files. The usual ones are found without them.
_NAMING_KEYS = (
    "auto_map",
    "init_inputs",
    "merges",
    "processor_class",
    "transformers_weights",
    "vocab",
)
_NAMING_ENDINGS = ("_file", "_files", "_path")


def screen_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the harmless entries of any module's ``config.json``."""
    refuse_quantized(config.get("quantization_config"))
    return screen_code_and_paths(architecture_entries(config))


def screen_transformer(settings: dict[str, Any]) -> dict[str, Any]:
    """Refuse settings that pass options to transformers, or call other methods of the model."""
    for key, value in settings.items():
        if value and key not in PLAIN_SETTINGS:
            raise ValueError(f"its Transformer module sets {key}, which is not supported")
    for modality in settings.get("modality_config", {}).values():
        if modality["method"] != "forward":
            raise ValueError(f"it calls its model's {modality['method']}, which is not supported")
    return {key: value for key, value in settings.items() if key in PLAIN_SETTINGS}


def screen_code_and_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out the entries that name code or files, and refuse a class that is no tokenizer."""
    tokenizer = settings.get("tokenizer_class")
    if tokenizer and not tokenizer.endswith(("Tokenizer", "TokenizerFast", "Backend")):
        raise ValueError(f"its tokenizer's class, {tokenizer}, is not supported")
    return {
        key: value
        for key, value in settings.items()
        if key not in _NAMING_KEYS and not key.endswith(_NAMING_ENDINGS)
    }
