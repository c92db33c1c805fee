"""Numbers that are not learned, but without which a module's weights would mean something else."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar

from torch import Tensor, nn

from fastvrf.nn.halves import widened


class SavedSettings(nn.Module):
    """Keeps the attributes that ``_settings`` names in the ``state_dict``, as ``_name``.

    The class's own value of each is what a ``state_dict`` or a pickle without it means, so it must
    never change.
    """

    _settings: ClassVar[tuple[str, ...]]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        destination.update(self._stored_settings(prefix))

    def _stored_settings(self, prefix: str) -> Iterator[tuple[str, Tensor]]:
        for name in self._settings:
            if (value := getattr(self, name)) != getattr(type(self), name):
                like = next(chain(self.parameters(), self.buffers())).detach()
                like = like if value == int(value) else widened(like)  # 16 bits would round it
                yield f"{prefix}_{name}", like.new_full((), value)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        weights = chain(self.named_parameters(), self.named_buffers())
        is_whole = all(prefix + name in state for name, _ in weights)
        for path, part in self.named_modules():
            if path and isinstance(part, SavedSettings) and not is_whole:  # its share may be whole
                for key, value in part._stored_settings(f"{prefix}{path}."):
                    state.setdefault(key, value)
        for name in self._settings:
            unsaid, stored = getattr(type(self), name), state.pop(f"{prefix}_{name}", None)
            if stored is None and is_whole:
                setattr(self, name, unsaid)
            elif stored is not None and not stored.is_meta:
                setattr(self, name, type(unsaid)(stored))
        super()._load_from_state_dict(state, prefix, *rest)
