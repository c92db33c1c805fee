"""Photographs as the fitted models of 0.1.0 and 0.2.0 see them."""

from PIL import Image, ImageOps

from fastvrf.estimators.pretrained_encoders import ImageEncoder


class CroppingEncoder(ImageEncoder):
    """Embeds the central square of each image."""

    kind = "pretrained"

    def _as_square(self, image: Image.Image, side: int) -> Image.Image:
        return ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)


RELEASED_ENCODERS = (CroppingEncoder,)
