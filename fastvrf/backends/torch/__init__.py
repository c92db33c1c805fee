"""The torch backend: the native ones' algebra and bounded memory, in torch operations alone."""

from fastvrf.backends.torch.backend import TorchBackend

__all__ = ["TorchBackend"]
