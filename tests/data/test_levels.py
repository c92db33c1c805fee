"""Images with more than 8 bits."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from fastvrf.data.datasets import find_dataset
from fastvrf.data.io.images import decode, measure_levels, read_image
from fastvrf.errors import InputError

RAMP = np.arange(256).reshape(16, 16)


def save(path, samples, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(samples).save(path, **options)
    return path


def gray(path, levels):
    return np.array(decode(path, path.name, None, levels), int)[..., 0]


@pytest.mark.parametrize(
    ("name", "white", "dtype"),
    [
        ("unit.tif", 1, "f4"),
        ("bytes.tif", 255, "f4"),
        ("faint.tif", 4**-5, "f4"),
        ("8 bits.png", 255, "u2"),
        ("10 bits.png", 1023, "u2"),
        ("12 bits.tif", 4095, "u2"),
        ("14 bits.tif", 16383, ">u2"),
        ("16 bits.png", 65535, "u2"),
        ("24 bits.tif", 2**24 - 1, "i4"),
    ],
)
def test_every_gray_level_is_kept(name, white, dtype, tmp_path):
    samples = RAMP * white / 255
    path = save(tmp_path / name, (samples if dtype == "f4" else samples.round()).astype(dtype))
    assert np.array_equal(np.array(read_image(path))[..., 0], RAMP)


@pytest.mark.parametrize(("least", "most"), [(-1, 1), (-80, -10), (290, 310), (0, 1.02), (0, 5)])
def test_other_ranges_keep_their_order_and_a_quarter_of_the_levels(least, most, tmp_path):
    samples = np.linspace(least, most, 256, dtype="f4").reshape(16, 16)
    shown = gray(save(tmp_path / "a.tif", samples), {}).ravel()
    assert (np.diff(shown) >= 0).all()
    assert len(set(shown)) >= 64


def test_gaps_do_not_set_the_range(tmp_path):
    samples = RAMP.astype("f4")
    samples[0, :3] = np.nan, np.finfo("f4").min, np.inf
    shown = gray(save(tmp_path / "a.tif", samples), {})
    assert np.array_equal(shown[1:], RAMP[1:])
    assert shown[0, :3].tolist() == [0, 0, 255]
    assert not gray(save(tmp_path / "b.tif", samples * np.nan), {}).any()


@pytest.mark.parametrize(("white", "dtype"), [(255, "u1"), (65535, "u2"), (1, "f4")])
def test_min_is_white(white, dtype, tmp_path):
    path = save(tmp_path / "a.tif", (RAMP * white / 255).astype(dtype))
    tag = struct.pack("<HHI", 262, 3, 1)
    path.write_bytes(path.read_bytes().replace(tag + b"\1", tag + b"\0"))
    assert np.array_equal(gray(path, {}), 255 - RAMP)
    assert np.array_equal(gray(path, None), 255 - RAMP if dtype == "u1" else RAMP)


def color_png(samples):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", 16, 16, 16, {2: 4, 3: 2, 4: 6}[samples.shape[2]], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def color_tiff(samples, deflate):
    strip = (zlib.compress if deflate else bytes)(samples.astype("<u2").tobytes())
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: 3}
    tags |= {278: 16, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip


@pytest.mark.parametrize("kind", ["png", "png with alpha", "tiff", "deflated tiff"])
def test_colors_of_12_bits(kind, tmp_path):
    expected = np.stack([RAMP, RAMP.T, 255 - RAMP], -1)
    samples = (expected * 4095 / 255).round()
    if "alpha" in kind:
        samples, expected[0] = np.dstack([samples, 65535 * (RAMP > 15)]), 255
    content = color_png(samples) if "png" in kind else color_tiff(samples, "deflated" in kind)
    (path := tmp_path / "a.img").write_bytes(content)
    assert np.array_equal(read_image(path), expected)
    assert np.array_equal(gray(path, None)[1:], samples[1:, :, 0] // 256)


@pytest.mark.parametrize("maximum", [4095, 65535])
def test_a_ppm_of_12_bits(maximum, tmp_path):
    expected = np.stack([RAMP, RAMP.T, 255 - RAMP], -1)
    samples = (expected * 4095 / 255).round().astype(">u2")
    (path := tmp_path / "a.ppm").write_bytes(b"P6 16 16 %d\n" % maximum + samples.tobytes())
    assert np.array_equal(read_image(path), expected)


def test_grays_of_12_bits_with_alpha(tmp_path):
    samples = np.dstack([(RAMP * 4095 / 255).round(), 65535 * (RAMP > 15)])
    (path := tmp_path / "a.png").write_bytes(color_png(samples))
    assert np.array_equal(gray(path, {}), np.where(RAMP > 15, RAMP, 255))
    assert np.array_equal(gray(path, None)[1:], samples[1:, :, 0] // 256)


def test_one_range_serves_all_images_of_a_kind(tmp_path):
    paths = [
        save(tmp_path / "dark.png", RAMP.astype("u2")),
        save(tmp_path / "bright.png", (16 * RAMP).astype("u2")),
        save(tmp_path / "floats.tif", RAMP.astype("f4")),
        save(tmp_path / "plain.png", RAMP.astype("u1")),
        tmp_path / "absent.png",
    ]
    levels = measure_levels(paths)
    assert levels == {"byte": [0, 255], "float": [0, 255], "integer": [0, 4095]}
    assert [gray(path, levels).max() for path in paths[:4]] == [16, 254, 255, 255]
    with pytest.raises(InputError, match=r"most samples of deep\.png lie outside 0 to 4095"):
        gray(save(tmp_path / "deep.png", (257 * RAMP).astype("u2")), levels)


@pytest.mark.parametrize("among_the_examples", [False, True])
@pytest.mark.parametrize(("factor", "dtype"), [(257, "u2"), (1 / 255, "f4")])
@pytest.mark.parametrize("shades", [RAMP // 5, 225 + RAMP // 10], ids=["dark", "pale"])
def test_a_deep_copy_of_a_photograph_looks_like_it(
    shades, factor, dtype, among_the_examples, tmp_path
):
    plain = save(tmp_path / "plain.png", shades.astype("u1"))
    deep = save(tmp_path / "deep.tif", (shades * factor).astype(dtype))
    assert np.array_equal(gray(deep, measure_levels([plain] + [deep] * among_the_examples)), shades)


@pytest.mark.parametrize(
    "samples", [(30_000 + RAMP // 4).astype("u2"), (RAMP / 128_000).astype("f4")], ids=["u2", "f4"]
)
def test_a_preview_does_not_flatten_measurements(samples, tmp_path):
    preview, deep = save(tmp_path / "a.png", RAMP.astype("u1")), save(tmp_path / "b.tif", samples)
    assert len(np.unique(gray(deep, measure_levels([preview, deep])))) >= 64


def test_deep_planes_are_refused(tmp_path):
    rows_per_strip, planar = (
        struct.pack("<HHII", tag, 4, 1, n) for tag, n in [(278, 16), (284, 2)]
    )
    content = color_tiff(np.zeros((16, 16, 3)), False).replace(rows_per_strip, planar)
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(InputError, match="is a planar TIFF"):
        read_image(tmp_path / "a.tif")


def test_the_cache_tells_rules_apart(tmp_path):
    for number in range(6):
        save(tmp_path / f"photos/{number}/a.png", (16 * RAMP).astype("u2"))
    brightest = [
        find_dataset(str(tmp_path / "photos"), 16, levels)
        .load(None, "train", torch.device("cpu"))
        .inputs.max()
        for levels in (None, {"integer": [0, 4095]}, {"integer": [0, 16383]})
    ]
    assert brightest == [16, 254, 64]


@pytest.mark.parametrize(("outlier", "dtype", "shown"), [(-9999, "f4", 0), (65535, "u2", 255)])
def test_a_lone_value_far_from_the_rest_is_left_out_of_the_range(outlier, dtype, shown, tmp_path):
    marked, expected = RAMP.astype(dtype), RAMP.copy()
    marked[5:8], expected[5:8] = outlier, shown
    paths = [save(tmp_path / "a.tif", RAMP.astype(dtype)), save(tmp_path / "b.tif", marked)]
    levels = measure_levels(paths)
    assert np.array_equal(gray(paths[0], levels), RAMP)
    assert np.array_equal(gray(paths[1], levels), expected)


def test_several_different_outliers_are_left_out_of_the_range(tmp_path):
    marked, expected = RAMP.astype("f4"), RAMP.copy()
    third = len(marked) // 3
    marked[:third], marked[third : 2 * third], expected[: 2 * third] = -9999, -32768, 0
    marked[-1, :3], expected[-1, :3] = (50_000, 60_000, 65_535), 255
    paths = [save(tmp_path / "a.tif", RAMP.astype("f4")), save(tmp_path / "b.tif", marked)]
    levels = measure_levels(paths)
    assert np.array_equal(gray(paths[0], levels), RAMP)
    assert np.array_equal(gray(paths[1], levels), expected)


def test_an_image_of_a_few_values_that_are_all_outside_is_refused(tmp_path):
    stripes = (1000 + 1000 * (RAMP // 64)).astype("f4")
    with pytest.raises(InputError, match="lie outside 0 to 1"):
        gray(save(tmp_path / "a.tif", stripes), {"float": [0, 1]})


@pytest.mark.parametrize(("gap", "base", "dtype"), [(-9999, 0, "f4"), (0, 30_000, "u2")])
def test_an_image_that_is_mostly_or_wholly_a_gap_is_read(gap, base, dtype, tmp_path):
    whole = RAMP.astype(dtype) + np.array(base, dtype)
    mostly = np.full_like(whole, gap)
    mostly[:2] = whole[:2]
    images = whole, mostly, np.full_like(whole, gap)
    paths = [save(tmp_path / f"{place}.tif", image) for place, image in enumerate(images)]
    levels = measure_levels(paths)
    whole, mostly, wholly = (gray(path, levels) for path in paths)
    assert np.array_equal(mostly[:2], whole[:2])
    assert not mostly[2:].any()
    assert not wholly.any()
