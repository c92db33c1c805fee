"""The files of a sentence encoder, without anything that could run code or name other files.

sentence-transformers does whatever a folder's settings say, and a fitted model may come from a
stranger. So the library only ever reads a copy that ``copy_model`` has made.
"""

import json
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from fastvrf.nn.pretrained import sentence_screening as screening

ReadFile = Callable[[str], bytes | None]  # by its path within a model; None if it has no such file

MODULE_LIST = "modules.json"
GENERAL_SETTINGS = "config_sentence_transformers.json"
TRANSFORMER_SETTINGS = "sentence_bert_config.json"
SETTINGS_FILES = (MODULE_LIST, GENERAL_SETTINGS, TRANSFORMER_SETTINGS, "config.json")
WEIGHTS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
MODULES = ("Transformer", "Pooling", "Dense", "LayerNorm", "Normalize")
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "bpe.codes",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
)


def published_files(name: str) -> ReadFile:
    """Return the reader of a model in a folder, or of one that it fetches from the hub."""
    from huggingface_hub import snapshot_download

    folder = Path(name).expanduser()
    if not folder.is_dir():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
            raise ValueError("there is no such folder, and it is no name of a model on the hub")
        files = [*SETTINGS_FILES, *TOKENIZER_FILES, WEIGHTS, SHARD_INDEX, "model-*.safetensors"]
        of_modules = [f"[0-9]*/{file}" for file in files]
        folder = Path(snapshot_download(name, allow_patterns=files + of_modules))
        _warn_of_defaults(name, folder)

    def read(file: str) -> bytes | None:
        return (folder / file).read_bytes() if (folder / file).is_file() else None

    return read


def copy_model(read: ReadFile, folder: Path) -> list[str]:
    """Copy what a model needs into an empty folder, and return the path of each of its modules."""
    _copy(read, GENERAL_SETTINGS, folder)
    if not _copy(read, MODULE_LIST, folder):
        _copy_module(read, "Transformer", "", folder)
        return [""]
    modules = json.loads((folder / MODULE_LIST).read_bytes())
    for module in modules:
        kind = module["type"].rpartition(".")[2]
        if kind not in MODULES:
            raise ValueError(f"it has a {kind} module; only {', '.join(MODULES)} are supported")
        if not re.fullmatch(r"[\w-]*", module["path"]):
            raise ValueError(f"its {kind} module is in {module['path']}, not in a subfolder")
        _copy_module(read, kind, module["path"], folder)
    return [module["path"] for module in modules]


def settings_files(folder: Path) -> Iterator[Path]:
    """Yield the files of a copy that hold no weights."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and ".safetensors" not in path.name:
            yield path


def _warn_of_defaults(name: str, folder: Path) -> None:
    """Warn of settings that a hub's model lacks. Offline, only the cache may lack them."""
    if not (folder / MODULE_LIST).exists():
        default = "its tokens' mean, or its last token if its class ends in ForCausalLM"
        warnings.warn(f"found no pooling settings for {name}; it gives {default}", stacklevel=1)
    elif not any(folder.rglob(TRANSFORMER_SETTINGS)):
        default = "texts are cut at its tokenizer's limit"
        warnings.warn(f"found no {TRANSFORMER_SETTINGS} for {name}; {default}", stacklevel=1)


def _copy_module(read: ReadFile, kind: str, path: str, folder: Path) -> None:
    """Copy one module's files, and refuse it if it lacks its settings or its tokenizer."""
    prefix = f"{path}/" if path else ""
    has_config = _copy(read, f"{prefix}config.json", folder)
    if not has_config and kind != "Normalize":
        raise ValueError(f"it lacks the settings of its {kind} module, {prefix}config.json")
    if kind == "Transformer":
        copied = [_copy(read, prefix + file, folder) for file in TOKENIZER_FILES]
        if not any(copied):
            raise ValueError("it has no tokenizer, and so takes no texts")
        _copy(read, prefix + TRANSFORMER_SETTINGS, folder)
    if kind not in ("Pooling", "Normalize"):
        _copy_weights(read, prefix, folder)


def _copy_weights(read: ReadFile, prefix: str, folder: Path) -> None:
    """Copy a module's weights, which are one file or several shards."""
    if _copy(read, prefix + WEIGHTS, folder):
        return
    if not _copy(read, prefix + SHARD_INDEX, folder):
        raise ValueError(
            f"it has no {prefix}{WEIGHTS}; pickled weights are not read, "
            "and a download may be incomplete"
        )
    index = json.loads((folder / prefix / SHARD_INDEX).read_bytes())
    for shard in set(index["weight_map"].values()):
        if not re.fullmatch(r"[\w-]+\.safetensors", shard):
            raise ValueError(f"its weights are in {shard}, not in a safetensors file beside it")
        _copy(read, prefix + shard, folder)


def _copy(read: ReadFile, file: str, folder: Path) -> bool:
    """Copy a file, with its settings screened, and return whether the model has it."""
    content = read(file)
    if content is None:
        return False
    path = folder / file
    if path.suffix == ".json":
        try:
            settings = json.loads(content)
        except ValueError as error:
            raise ValueError(f"its {file} is damaged: {error}") from error
        if screen := _SCREENS.get(path.name):
            content = json.dumps(screen(settings)).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return True


_SCREENS = {
    "config.json": screening.screen_config,
    "tokenizer_config.json": screening.screen_code_and_paths,
    "special_tokens_map.json": screening.screen_code_and_paths,
    TRANSFORMER_SETTINGS: screening.screen_transformer,
}
