import io
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from fastvrf.data.datasets.photos import center_square
from fastvrf.data.io import images
from fastvrf.data.io.images import class_folders, decode, list_images, read_image
from fastvrf.errors import InputError

ORANGE, GRAY, WHITE = (200, 100, 50), (100, 100, 100), (255, 255, 255)


def plain(color, mode="RGB"):
    return Image.new(mode, (16, 8), color)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("name", "image", "options", "color"),
    [
        ("capitals.JPG", plain(ORANGE), {}, ORANGE),
        ("gray.jpg", plain(100, "L"), {}, GRAY),
        ("bilevel.png", plain(1, "1"), {}, WHITE),
        ("palette.png", plain(ORANGE).quantize(), {}, ORANGE),
        ("clear palette.gif", plain(ORANGE).quantize(), {"transparency": 0}, WHITE),
        ("clear.png", plain((0, 0, 0, 0), "RGBA"), {}, WHITE),
        ("half clear.png", plain((0, 128), "LA"), {}, (127, 127, 127)),
        ("cmyk.jpg", plain(ORANGE).convert("CMYK"), {}, ORANGE),
        ("16 bits.png", plain(100 * 257, "I;16"), {}, GRAY),
        ("16 bits.tif", plain(100 * 257, "I;16B"), {}, GRAY),
        ("16 bits.pgm", plain(100 * 257, "I;16"), {}, GRAY),
        ("floats.tif", plain(100 / 255, "F"), {}, GRAY),
        ("bad profile.png", plain(ORANGE), {"icc_profile": b"nonsense"}, ORANGE),
        ("bad tags.jpg", plain(ORANGE), {"exif": b"Exif\0\0II*\0\x08\0\0\0\x09\0cut"}, ORANGE),
        ("misnamed.jpg", plain(ORANGE), {"format": "webp", "lossless": True}, ORANGE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("error")
def test_images_are_read_as_a_viewer_shows_them(name, image, options, color, tmp_path):
    image.save(tmp_path / name, **options)
    shown = read_image(tmp_path / name)
    assert shown.mode == "RGB"
    np.testing.assert_allclose(np.array(shown, int), plain(color), atol=2)  # JPEG rounds


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_color_profile_is_applied(mode, tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    plain(ORANGE).quantize().convert(mode).save(tmp_path / "a.png", icc_profile=swapped)
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == pytest.approx(ORANGE[::-1], abs=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_photo_is_turned_upright_by_its_tag(suffix, tmp_path):
    upright, exif = Image.new("RGB", (32, 48)), Image.Exif()
    upright.paste(WHITE, (0, 0, 16, 16))
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / f"a.{suffix}", exif=exif)
    shown = read_image(tmp_path / f"a.{suffix}")
    assert np.array_equal(np.array(shown) > 127, np.array(upright) > 127)


@pytest.mark.parametrize("orientation", range(9))
def test_every_orientation_is_undone_once_despite_a_mistyped_tag(orientation, tmp_path):
    path, exif = tmp_path / "a.jpg", Image.Exif()
    exif.update({0x0112: orientation, 0x011A: 72.0})
    Image.effect_noise((8, 6), 50).convert("RGB").save(path, exif=exif)
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image)
    rational, as_make = b"\x01\x1a\x00\x05", b"\x01\x0f\x00\x05"  # a make should be text
    assert rational in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(rational, as_make))
    assert np.array_equal(ImageOps.exif_transpose(read_image(path)), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "tif", "webp"])
def test_an_image_that_is_cut_short_is_named(suffix, tmp_path):
    path = tmp_path / f"cut.{suffix}"
    Image.effect_noise((64, 64), 50).save(path)
    whole = path.read_bytes()
    for length in (0, 20, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=rf"cut\.{suffix} is not a readable image"):
            read_image(path)


def test_other_unreadable_files_are_named_with_the_cause(tmp_path):
    plain(ORANGE).save(tmp_path / "program.jpg", "eps")  # reading it would run Ghostscript
    causes = {"absent.png": "No such", "program.jpg": "unknown format"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name} .* {cause}"):
            read_image(tmp_path / name)


def test_heic_is_read_upright_with_pillow_heif(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    upright, exif = Image.new("RGB", (64, 96)), Image.Exif()
    upright.paste(WHITE, (0, 0, 32, 32))
    exif[0x0112] = 6
    turned = pillow_heif.from_pillow(upright.rotate(90, expand=True))
    turned.save(tmp_path / "phone.HEIC", exif=exif.tobytes())
    shown = read_image(tmp_path / "phone.HEIC")
    assert np.array_equal(np.array(shown) > 127, np.array(upright) > 127)


def test_without_pillow_heif_the_cure_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    monkeypatch.setattr(images, "_formats", images._formats.__wrapped__)
    touch(tmp_path, "phone.HEIC")
    with pytest.raises(InputError, match=r"phone\.HEIC .* pip install pillow-heif, or .* as JPEG"):
        read_image(tmp_path / "phone.HEIC")


def test_a_jpeg_of_108_megapixels_is_read_at_a_fraction(tmp_path):
    Image.new("L", (12_000, 9_000), 100).save(path := tmp_path / "phone.jpg")
    small = decode(path, "phone.jpg", 224, {})
    assert (small.size, small.getpixel((0, 0))) == ((1500, 1125), GRAY)
    with pytest.raises(InputError, match="has more than 89,478,485 pixels"):
        read_image(path)


@pytest.mark.parametrize("in_archive", [False, True])
def test_a_jpeg_of_up_to_four_times_the_limit_is_read_at_a_fraction(
    in_archive, tmp_path, monkeypatch
):
    def photo(side):
        Image.new("L", (side, side), 100).save(path := tmp_path / "phone.jpg")
        return io.BytesIO(path.read_bytes()) if in_archive else path

    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100**2)
    small = decode(photo(200), "phone.jpg", 12, {})
    assert (small.size, small.getpixel((0, 0))) == ((25, 25), GRAY)
    for side, wanted in [(201, 12), (200, None)]:
        with pytest.raises(InputError, match="has more than 10,000 pixels"):
            decode(photo(side), "phone.jpg", wanted, {})
    assert Image.MAX_IMAGE_PIXELS == 100**2


@pytest.mark.parametrize("side", [10_000, 100_000])  # Pillow only warns of the first
def test_an_image_past_the_pixel_limit_is_refused_by_its_header(side, tmp_path):
    (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(InputError, match=r"huge\.pgm has more than 89,478,485 pixels"):
        read_image(tmp_path / "huge.pgm")


def test_the_central_square_of_a_large_photo_is_kept():
    photo, file = Image.new("RGB", (1600, 800)), io.BytesIO()
    photo.paste(ORANGE, (300, 0, 1300, 800))
    photo.save(file, "jpeg")
    small = decode(file, "photo", 32, {})
    assert small.size == (200, 100)
    np.testing.assert_allclose(center_square(small, 3, 32)[:, 0, 0].int(), ORANGE, atol=8)


def test_listing_is_recursive_and_sorted_and_passes_over_litter_and_loops(tmp_path):
    folder, names = tmp_path / ".hidden parent", ["a/b/c.PNG", "a/d.jpeg", "e.JPG"]
    touch(folder, *names, ".DS_Store", "a/Thumbs.db", "a/._d.jpeg", "__MACOSX/a/d.jpeg", "a.txt")
    (folder / "a/b/loop").symlink_to(folder)
    (folder / "link").symlink_to(folder / "a/b")
    assert list_images(folder) == [folder / name for name in [*names, "link/c.PNG"]]


def test_classes_keep_their_names(tmp_path):
    names = ["=1+1", "crème brûlée", "猫"]
    touch(tmp_path, *(f"{name}/day 1/a.jpg" for name in names), ".git/a.png", "README.txt")
    assert class_folders(tmp_path) == {name: [tmp_path / name / "day 1/a.jpg"] for name in names}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "cannot list the folder .*photos"),
        (["a.jpg"], "photos has no subfolders"),
        (["cat/a.jpg", "b.jpg"], r"b\.jpg belongs to no class"),
        (["cat/a.jpg", "dog/Thumbs.db"], "dog holds no images"),
    ],
)
def test_a_folder_that_is_not_of_classes_is_refused(files, message, tmp_path):
    touch(tmp_path / "photos", *files)
    with pytest.raises(InputError, match=message):
        class_folders(tmp_path / "photos")
