"""Tiny data sets in the layouts that users download or make, with classes that can be learned.

Each function writes under a folder that then serves as ``--data``, and returns the data set's name
or path. Every split allows 5-way 1-shot tasks with 2 queries.
"""

import shutil
import struct

import numpy as np
from PIL import Image

SPLITS = ("train", "val", "test")
EXAMPLES = 3
QMUL = "QMUL_360degreeViewSphere_FaceDatabase"


def write_class(paths, number, size=(40, 30), mode="RGB"):
    """A class is a pattern of colored blocks, and an example adds noise."""
    random = np.random.default_rng(number)
    pattern = random.uniform(30, 225, (4, 4, 3))
    for path in paths:
        blocks = Image.fromarray((pattern + random.uniform(-30, 30, (4, 4, 3))).astype(np.uint8))
        path.parent.mkdir(parents=True, exist_ok=True)
        blocks.resize(size, Image.Resampling.NEAREST).convert(mode).save(path)


def pack(folder):
    """Replace the folder by a zip that unpacks to it."""
    shutil.make_archive(folder, "zip", folder.parent, folder.name)
    shutil.rmtree(folder)


def cifar_fs(data):
    root = data / "cifar_fs/cifar100"
    (root / "splits/bertinetto").mkdir(parents=True)
    for first, split in zip((0, 5, 10), SPLITS, strict=True):
        names = [f"{split}_{number}" for number in range(5)]
        (root / f"splits/bertinetto/{split}.txt").write_text("\n".join(names) + "\n")
        for number, name in enumerate(names, first):
            write_class([root / f"data/{name}/{i}.png" for i in range(EXAMPLES)], number, (32, 32))
    return "cifar-fs"


def mini_imagenet(data):
    root = data / "mini-imagenet"
    for first, split in zip((0, 5, 10), SPLITS, strict=True):
        rows = ["filename,label"]
        for number in range(first, first + 5):
            files = [f"n{number:08}{i:08}.jpg" for i in range(EXAMPLES)]
            write_class([root / "images" / file for file in files], number, (84 + 9 * number, 84))
            rows += [f"{file},n{number:08}" for file in files]
        (root / f"{split}.csv").write_text("\n".join(rows) + "\n")
    return "mini-imagenet"


def cub(data):
    for number in range(1, 21):
        bird = "Black_Footed_Albatross" if number == 1 else "Bird"
        folder = data / f"CUB_200_2011/images/{number:03}.Bird_{number}"
        paths = [folder / f"{bird}_{i:04}.jpg" for i in range(EXAMPLES)]
        write_class(paths, 100 + number, mode="L" if number == 1 else "RGB")
    return "cub"


def mini_imagenet_cub(data):
    return f"{mini_imagenet(data)}-{cub(data)}"


def emnist(data):
    """Training also needs Omniglot, which the fixture ``data`` supplies."""
    for number in range(62):
        random, folder = np.random.default_rng(number), data / f"emnist/emnist/{number}"
        folder.mkdir(parents=True)
        ink = random.random((7, 7)) < 0.25
        for i in range(EXAMPLES):
            blocks = ink ^ (random.random((7, 7)) < 0.04)
            Image.fromarray(blocks.repeat(4, 0).repeat(4, 1)).convert("L").save(folder / f"{i}.png")
    return "omniglot-emnist"


def qmul(data, train=("AnnGrey", "BobGrey"), test=("CatGrey",)):
    """Three bands of a picture are as bright as its tilt, its yaw and 5 × its subject's number."""
    header = struct.pack(">8I", 0x59A66A95, 100, 100, 8, 100 * 100, 1, 1, 768)
    palette = 3 * bytes(range(256))
    for number, subject in enumerate([*train, *test]):
        folder = data / QMUL / "Set1_Greyscale" / subject
        folder.mkdir(parents=True)
        for tilt in range(60, 121, 10):
            for yaw in range(0, 181, 10):
                bands = bytes([tilt] * 5000 + [yaw] * 2500 + [5 * number] * 2500)
                path = folder / f"Other_Name_{tilt:03}_{yaw:03}.ras"
                path.write_bytes(header + palette + bands)
    (data / "qmul").mkdir()
    for split, subjects in [("train", train), ("test", test)]:
        (data / f"qmul/{split}.txt").write_text("\n".join(subjects))
    return "qmul"


def labeled_features(classes=15, width=16):
    random, labels = np.random.default_rng(0), np.tile(np.arange(classes), EXAMPLES)
    features = random.normal(size=(classes, width))[labels]
    return (features + 0.1 * random.normal(size=features.shape)).astype(np.float32), labels


def embeddings(data):
    features, labels = labeled_features()
    data.mkdir(parents=True, exist_ok=True)
    np.savez(data / "embeddings.npz", features=features, labels=labels)
    return str(data / "embeddings.npz")


def photos(data, classes=15):
    for number in range(classes):
        write_class([data / f"photos/kind {number}/{i}.JPG" for i in range(EXAMPLES)], number)
    return str(data / "photos")


LAYOUTS = [cifar_fs, mini_imagenet, cub, mini_imagenet_cub, emnist, qmul, embeddings, photos]
