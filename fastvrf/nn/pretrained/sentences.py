"""A sentence encoder from the Hugging Face hub or a folder, run by sentence-transformers."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from fastvrf._byte_tensors import bytes_to_tensor, tensor_to_bytes
from fastvrf.nn.pretrained.isolation import calling_transformers
from fastvrf.nn.pretrained.loading import detach_from_files, require_weights
from fastvrf.nn.pretrained.sentence_files import (
    WEIGHTS,
    ReadFile,
    copy_model,
    published_files,
    settings_files,
)
from fastvrf.nn.pretrained.weight_names import NamedTensors

DEFAULT_SENTENCE_MODEL = "sentence-transformers/all-mpnet-base-v2"
TOKENS_PER_BATCH = 2048
NO_LIMIT = 10**9  # a tokenizer with no limit on a text's tokens states one above this
DEFAULT_LIMIT = 512
# Each model's lock is kept outside it, since a lock cannot be copied or pickled.
_LOCKS: WeakKeyDictionary[nn.Module, threading.Lock] = WeakKeyDictionary()

Text = TypeVar("Text")


class SentenceEncoder(nn.Module):
    """A pretrained text model, which maps texts to features ``[N, width]``.

    Args:
        name: a model on the hub, or a folder.
    """

    def __init__(self, name: str = DEFAULT_SENTENCE_MODEL) -> None:
        with calling_transformers(f"{name} cannot be loaded as a sentence encoder"):
            self._load(name, published_files(name))
            self(["A trial."])  # so that a model that cannot encode is refused now

    @classmethod
    def from_state(cls, description: dict[str, Any], tensors: NamedTensors) -> Self:
        """Rebuild an encoder offline, from its ``description`` and what its ``tensors`` gave."""

        def read(file: str) -> bytes | None:
            return tensor_to_bytes(tensors[file]) if file in tensors else None

        encoder = cls.__new__(cls)
        with calling_transformers("the sentence encoder cannot be rebuilt"):
            encoder._load(description["name"], read)
        return encoder

    def tensors(self) -> NamedTensors:
        """Return the bytes of the model's files, by their paths."""
        files = {file: bytes_to_tensor(content) for file, content in self.settings.items()}
        for path, module in zip(self.module_paths, self.model, strict=False):
            if module.state_dict():
                files[Path(path, WEIGHTS).as_posix()] = _saved_weights(module)
        return files

    def forward(
        self, texts: Sequence[str], on_progress: Callable[[float], object] = lambda done: None
    ) -> Tensor:
        """Compute the features of texts, ``[N, width]``, and return them on the CPU.

        Args:
            texts: N strings, at least one. Long ones are cut to the model's limit.
            on_progress: called after each batch, with the share of the texts that is done.
        """
        texts = [text.strip() for text in texts]
        tokenizer = self.model.tokenizer
        with self._lock():
            lengths = [len(ids) for ids in tokenizer(texts, truncation=True)["input_ids"]]
        # A model cannot run on no tokens at all.
        texts = [text if n else tokenizer.pad_token for text, n in zip(texts, lengths, strict=True)]
        return encode_by_length(self._encode, texts, lengths, on_progress)

    def _encode(self, texts: list[str]) -> Tensor:
        with self._lock():
            return self.model.encode(
                texts, batch_size=len(texts), convert_to_tensor=True, show_progress_bar=False
            )

    def _lock(self) -> threading.Lock:
        """The lock that makes batches run in turn: each sets the tokenizer's padding and limit."""
        return _LOCKS.setdefault(self.model, threading.Lock())

    def _load(self, name: str, read: ReadFile) -> None:
        """Set the module up from a model's files, for both constructors."""
        super().__init__()
        self.description = {"name": name}
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            self.module_paths = copy_model(read, folder)
            self.settings = {
                path.relative_to(folder).as_posix(): path.read_bytes()
                for path in settings_files(folder)
            }
            self.model = _load_folder(folder, self.module_paths[0])
        self.eval()


def encode_by_length(
    encode: Callable[[list[Text]], Tensor],
    texts: Sequence[Text],
    lengths: Iterable[int],
    on_progress: Callable[[float], object],
) -> Tensor:
    """Encode texts in batches of one length, and return their features in order, on the CPU.

    Padding would cost time, and make a text's features depend on the other texts.
    """
    by_length: dict[int, list[int]] = {}
    for index, length in enumerate(lengths):
        by_length.setdefault(max(length, 1), []).append(index)
    order: list[int] = []
    parts = []
    for length, indices in by_length.items():
        batch_size = max(TOKENS_PER_BATCH // length, 1)
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            parts.append(encode([texts[index] for index in batch]).cpu())
            order += batch
            on_progress(len(order) / len(texts))
    return torch.cat(parts)[torch.tensor(order).argsort()]


def _load_folder(folder: Path, transformer_path: str) -> Any:
    """Load a copied model in float32, and refuse what the library would fill in by chance."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        str(folder), device="cpu", local_files_only=True, model_kwargs={"dtype": torch.float32}
    )
    tokenizer = model.tokenizer
    if not set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens):
        raise ValueError("it has no tokenizer; save that in the same folder")
    if tokenizer.pad_token is None:  # as GPT-2's; the library asks for one
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    _refuse_dated_template(model[0])
    network = model.transformers_model
    missing = _missing_weights(network, folder / transformer_path)
    require_weights(missing)
    if missing:  # only the pooler's, which would be random
        network.pooler = None
    model.max_seq_length = _length_limit(network, tokenizer.model_max_length)
    detach_from_files(model)
    return model


def _refuse_dated_template(transformer: Any) -> None:
    """Refuse a chat template in use under which a text's features would change from day to day."""
    templates = f"{transformer.tokenizer.chat_template} {transformer.processing_kwargs}"
    if "message" in transformer.modalities and "strftime_now" in templates:
        raise ValueError("its chat template adds today's date to each text; use a copy without it")


def _missing_weights(network: Any, folder: Path) -> set[str]:
    """The names of the network's weights that its files lack."""
    # sentence-transformers does not say which they are. The second load only maps the file.
    _, loading_info = type(network).from_pretrained(
        folder, config=network.config, local_files_only=True, output_loading_info=True
    )
    return set(loading_info["missing_keys"])


def _length_limit(network: Any, stated: int) -> int:
    """The most tokens of a text, given the limit in the model's settings."""
    positions = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    if isinstance(positions, nn.Embedding) and positions.padding_idx is not None:
        # RoBERTa's first token has the position after the padding's.
        return min(stated, positions.num_embeddings - positions.padding_idx - 1)
    return stated if stated < NO_LIMIT else DEFAULT_LIMIT


def _saved_weights(module: Any) -> Tensor:
    """The file of weights that a module of sentence-transformers writes."""
    failure = "the sentence encoder cannot be stored"
    with calling_transformers(failure), tempfile.TemporaryDirectory() as folder:
        module.save(folder)
        return bytes_to_tensor(Path(folder, WEIGHTS).read_bytes())
