"""ResNet-10: the residual network of He et al. (2016), with one basic block at each width."""

from torch import Tensor, nn

from fastvrf.nn.backbones.backbone import Backbone, flattened_backbone, require_images


def resnet10(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build a ResNet-10, which gives 512 features and is made for images of 224 pixels.

    Args:
        input_shape: the channels, rows and columns of one image.
        dropout: the probability of dropping a unit.
    """
    require_images("resnet10", input_shape)
    stem = _convolution_with_norm(input_shape[0], 64, size=7, stride=2)
    layers = [stem, nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)]
    for in_channels, out_channels in [(64, 64), (64, 128), (128, 256), (256, 512)]:
        layers += [_BasicBlock(in_channels, out_channels), nn.Dropout(dropout)]
    return flattened_backbone([*layers, nn.AdaptiveAvgPool2d(1)], (512, 1, 1))


class _BasicBlock(nn.Module):
    """Two convolutions beside a shortcut. A block that widens also halves the side."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        widens = out_channels != in_channels
        stride = 2 if widens else 1
        self.first = _convolution_with_norm(in_channels, out_channels, size=3, stride=stride)
        self.second = _convolution_with_norm(out_channels, out_channels, size=3, stride=1)
        if widens:
            self.shortcut = _convolution_with_norm(in_channels, out_channels, size=1, stride=stride)
        else:
            self.shortcut = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        """Add the two convolutions' result to the shortcut, and apply ReLU."""
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def _convolution_with_norm(
    in_channels: int, out_channels: int, size: int, stride: int
) -> nn.Module:
    """Build a padded convolution with He's initialization, followed by batch norm."""
    padding = size // 2
    convolution = nn.Conv2d(in_channels, out_channels, size, stride, padding, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))
