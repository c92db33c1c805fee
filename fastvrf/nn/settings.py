"""Options that are not learned, but without which a module's weights would mean something else."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fastvrf.nn.half_precision import at_least_float32

_SPELLED_OUT = {".": "_dot_", "-": "_minus_", "+": "_plus_"}  # a buffer's name is an identifier


class SavedSettings(nn.Module):
    """Keeps a module's options in its ``state_dict``, where loading restores or checks them.

    The attributes are what the module computes with. Each has a buffer of one number beside it,
    because ``functional_call`` accepts no other entries.

    Attributes:
        _settings: numbers that are restored, from the entries ``_name``, and the usual value of
            each. That value gets no entry, so it must never change.
        _checked: attributes that must agree with a ``state_dict``, and the arguments that set
            them. The value is in the entry's name, ``_argument_is_value``, where casting or
            averaging weights leaves it whole. A ``state_dict`` without the entry is accepted.
    """

    _settings: ClassVar[dict[str, Any]] = {}
    _checked: ClassVar[dict[str, str]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._settings or name in self._checked:
            self._renew_buffers()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._renew_buffers()

    def _checked_value(self, attribute: str) -> object:
        """Return the argument that would give this attribute its value."""
        return getattr(self, attribute)

    def _checked_entries(self) -> dict[str, str]:
        """Return the name of the entry of each checked argument that is set."""
        return {
            argument: f"_{argument}_is_{_as_name(self._checked_value(attribute))}"
            for attribute, argument in self._checked.items()
            if hasattr(self, attribute)
        }

    def _entries(self, like: Tensor) -> dict[str, Tensor]:
        """Return the options' entries in a ``state_dict``, on the device of ``like``."""
        entries = {name: like.new_zeros(()) for name in self._checked_entries().values()}
        for name, usual in self._settings.items():
            value = getattr(self, name, usual)  # the constructor sets them one by one
            if value != usual:
                fits_16_bits = value in range(257)
                entries[f"_{name}"] = (like if fits_16_bits else at_least_float32(like)).new_full(
                    (), value
                )
        return entries

    def _is_entry(self, name: str) -> bool:
        """Return whether a buffer of this name stands for an option."""
        if name in (f"_{setting}" for setting in self._settings):
            return True
        return name.startswith(tuple(f"_{argument}_is_" for argument in self._checked.values()))

    def _like_weights(self) -> Tensor:
        return _like(chain(self.parameters(), self.buffers()))

    @torch.inference_mode(False)  # the buffers must outlive it, to be loaded into
    def _renew_buffers(self) -> None:
        """Replace the options' buffers by ones that have their present values."""
        entries = self._entries(self._like_weights())
        others = {name: x for name, x in self._buffers.items() if not self._is_entry(name)}
        self._buffers.clear()
        self._buffers.update(entries | others)  # in one order always: processes pair them by it

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:  # a cast may have rounded the buffers
            for name, entry in self._entries(self._like_weights()).items():
                destination[prefix + name] = entry

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        errors = rest[-1]
        errors.extend(self._disagreements(state, prefix))
        like = _like(chain(_under(prefix, state), self.parameters(), self.buffers()))
        self._restore_settings(state, prefix)
        for name, entry in self._entries(like).items():
            state[prefix + name] = entry
        super()._load_from_state_dict(state, prefix, *rest)

    def _disagreements(self, state: dict[str, Any], prefix: str) -> list[str]:
        """Take the checked entries out of the state, and describe those that differ from ours."""
        ours = self._checked_entries()
        messages = []
        for argument in self._checked.values():
            start = f"_{argument}_is_"
            for key in [key for key in state if key.startswith(prefix + start)]:
                del state[key]
                if argument in ours and key != prefix + ours[argument]:
                    saved = _as_text(key.removeprefix(prefix + start))
                    here = _as_text(ours[argument].removeprefix(start))
                    messages.append(
                        f"{argument} is {saved} in the state_dict, but {here} here; build the "
                        f"model as the saved one was, or delete the entry {key!r} to keep {here}"
                    )
        return messages

    def _restore_settings(self, state: dict[str, Any], prefix: str) -> None:
        """Set each setting from its entry. Only a whole state means the usual value by none."""
        is_whole = holds_all_weights(self, state, prefix)
        for name, usual in self._settings.items():
            stored = state.pop(f"{prefix}_{name}", None)
            if stored is None and is_whole:
                setattr(self, name, usual)
            elif stored is not None and not stored.is_meta:
                number = float(stored) if isinstance(usual, float) else round(float(stored))
                setattr(self, name, type(usual)(number))


def holds_all_weights(module: nn.Module, state: dict[str, Any], prefix: str) -> bool:
    """Return whether a state has all of a module's tensors, but for those named as entries are."""
    names = (name for name, _ in chain(module.named_parameters(), module.named_buffers()))
    return all(prefix + name in state for name in names if not name.split(".")[-1].startswith("_"))


def _under(prefix: str, state: dict[str, Any]) -> Iterable[Tensor]:
    """Yield the state's tensors whose keys begin with this prefix."""
    return (x for key, x in state.items() if key.startswith(prefix) and isinstance(x, Tensor))


def _like(tensors: Iterable[Tensor]) -> Tensor:
    """Return an empty tensor with the device and dtype of the first that is real."""
    first = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
    return (
        torch.empty(0) if first is None else torch.empty(0, dtype=first.dtype, device=first.device)
    )


def _as_name(value: Any) -> str:
    """Spell a value so that it can end a buffer's name."""
    is_number = not (value is None or isinstance(value, str | bool))
    text = f"{float(value):.7g}" if is_number else str(value)
    return text.translate(str.maketrans(_SPELLED_OUT))


def _as_text(name: str) -> str:
    """Undo the spelling of ``_as_name``."""
    for sign, word in _SPELLED_OUT.items():
        name = name.replace(word, sign)
    return name
