"""From a folder of pictures to predictions, with ``fastvrf fit`` and ``fastvrf predict``.

It draws its own pictures. The default backbone is an 88 MB download.
"""

import argparse
import random
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image, ImageDraw

from fastvrf.cli import main

SIDES = {"triangle": 3, "square": 4, "disc": 40}


def draw(shape: str, path: Path) -> None:
    image = Image.new("RGB", (128, 128), "white")
    circle = (random.uniform(50, 78), random.uniform(50, 78), random.uniform(25, 48))
    color = tuple(random.randrange(200) for _ in range(3))
    ImageDraw.Draw(image).regular_polygon(circle, SIDES[shape], random.uniform(0, 360), color)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    backbone = parser.parse_args().backbone
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        support, new, model = (Path(folder, name) for name in ("shapes", "new", "shapes.model"))
        for shape in SIDES:
            draw(shape, new / f"{shape}.png")
            for index in range(4):
                draw(shape, support / shape / f"{index}.png")
        status = main(["fit", str(support), "--out", str(model), "--backbone", backbone])
        with chdir(folder):
            raise SystemExit(status or main(["predict", "shapes.model", "new"]))
