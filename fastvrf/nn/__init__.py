"""Modules that own parameters and call the operators. Only the names in ``__all__`` are public."""

from fastvrf.nn import backbones
from fastvrf.nn.gp_head import GPHead
from fastvrf.nn.metavrf.head import MetaVRFHead
from fastvrf.nn.random_features import RandomFeatures
from fastvrf.nn.ridge_head import RidgeHead
from fastvrf.nn.streaming_ridge import StreamingRidge

__all__ = ["GPHead", "MetaVRFHead", "RandomFeatures", "RidgeHead", "StreamingRidge", "backbones"]
