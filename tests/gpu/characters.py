"""Readies Omniglot for the training stages, or synthetic characters in its layout."""

import argparse
import io
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from fastvrf.data.datasets import omniglot
from fastvrf.data.datasets.omniglot import VINYALS


def synthesize(data: Path) -> None:
    """A character is a pattern of 5 × 5 blots. Its drawings differ by noise at a finer grain.

    An untrained network is misled by the noise, and soon learns not to be.
    """
    (data / "omniglot").mkdir(parents=True, exist_ok=True)
    first, second = (data / "omniglot" / f"{name}.zip" for name in omniglot.CHECKSUMS)
    zipfile.ZipFile(second, "w").close()
    random, side = np.random.default_rng(0), omniglot.SIDE
    with zipfile.ZipFile(first, "w") as archive:
        for name in (name for split in VINYALS for name in omniglot.list_characters(split)):
            blots = Image.fromarray(random.normal(128, 30, (5, 5)).astype(np.float32))
            pattern = np.array(blots.resize((side, side)))
            for drawing in range(omniglot.DRAWINGS_PER_CHARACTER):
                pixels = random.normal(pattern, 40).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(file := io.BytesIO(), "png", compress_level=0)
                archive.writestr(f"{name}/{drawing:02}.png", file.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.gpu.characters", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--synthetic", action="store_true", help="write them to DATA first")
    options = parser.parse_args()
    if options.synthetic:
        synthesize(options.data)
    for split in ("train", "test"):  # decoded once, into the cache
        omniglot.read_drawings(options.data, omniglot.list_characters(split))
    print(
        "SYNTHETIC characters, not Omniglot" if options.synthetic else f"Omniglot in {options.data}"
    )


if __name__ == "__main__":
    main()
