"""A data set's files, read alike from an archive and from its unpacked folder."""

import gzip
import hashlib
import io
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fastvrf._files import cache_folder, replacing
from fastvrf._image_names import is_image
from fastvrf.data.io.images import decode, is_litter, walk
from fastvrf.data.io.levels import UNMEASURED, Levels
from fastvrf.errors import InputError

TAR_SUFFIXES = (".tgz", ".tar.gz")


class FileSource:
    """The files in a folder, a zip or a gzipped tar, named by their paths within it.

    Files are looked for by the ends of their names, so extra folders around them do no harm.

    Args:
        path: the folder or the archive.
        levels: black and white, for images of more than 8 bits.
    """

    def __init__(self, path: Path, levels: Levels = UNMEASURED) -> None:
        self.path = path
        self.levels = levels
        try:
            self._archive = None if path.is_dir() else zipfile.ZipFile(_as_zip(path))
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is not a whole zip file; replace or delete it") from error

    def names(self) -> list[str]:
        """List the files' names in sorted order, without hidden files and such."""
        if self._archive is None:
            return walk(self.path)
        names = self._archive.namelist()
        return sorted(name for name in names if not any(map(is_litter, name.split("/"))))

    def names_by_file_name(self) -> dict[str, str]:
        """Map the last part of each file's name to the whole name."""
        return {name.rpartition("/")[2]: name for name in self.names()}

    def images_by_folder(self, depth: int = 1) -> dict[str, list["ImageFile"]]:
        """Group the images by the last ``depth`` folders on their paths, such as ``val/cat``."""
        images = defaultdict(list)
        for name in filter(is_image, self.names()):
            folders = name.split("/")[-1 - depth : -1]
            images["/".join(folders)].append(ImageFile(self, name))
        return dict(images)

    def images_under(self, parent: str) -> dict[str, list["ImageFile"]]:
        """Group the images that lie in ``parent/<folder>/`` by that folder's name."""
        return {
            folders.removeprefix(f"{parent}/"): images
            for folders, images in self.images_by_folder(depth=2).items()
            if folders.startswith(f"{parent}/")
        }

    def read_lines(self, ending: str) -> list[str]:
        """Read the stripped lines, but for blank ones, of the text file whose path ends so."""
        names = [ending] if (self.path / ending).is_file() else self.names()
        name = next((name for name in names if f"/{name}".endswith(f"/{ending}")), None)
        if name is None:
            raise InputError(f"expected {ending} in {self.path}")
        try:
            text = self.read(name, "list").decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{name} in {self.path} is not UTF-8 text; save it so") from error
        return [line.strip() for line in text.splitlines() if line.strip()]

    def read(self, name: str, kind: str) -> bytes:
        """Read one file's bytes. If that fails, the message calls it this kind of file."""
        try:
            return self._archive.read(name) if self._archive else (self.path / name).read_bytes()
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{name} in {self.path} is not a readable {kind}: {error}") from error

    def change_stamp(self, name: str) -> tuple[int, ...]:
        """Return numbers that change when a file does: its size, and its checksum or its times."""
        if self._archive is not None:
            member = self._archive.getinfo(name)
            return member.file_size, member.CRC
        try:
            status = os.stat(f"{self.path}/{name}")
        except OSError as error:
            raise InputError(f"cannot read {name} in {self.path}: {error.strerror}") from error
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class ImageFile(NamedTuple):
    """An image that is not yet read: where it is, and its name there."""

    source: FileSource
    name: str

    def open(self, side: int) -> Image.Image:
        """Decode the image. A JPEG that is much larger than this side is decoded smaller."""
        file = io.BytesIO(self.source.read(self.name, "image"))
        return decode(file, f"{self.name} in {self.source.path}", side, self.source.levels)


ImagesByClass = dict[str, list[ImageFile]]


def _as_zip(path: Path) -> Path:
    """Return the path of a zip with an archive's files: its own, or that of a copy in the cache.

    A gzipped tar can only be read in order, so it is copied once.
    """
    if not path.name.endswith(TAR_SUFFIXES):
        return path
    status = path.stat()
    identity = ascii([path.resolve(), status.st_size, status.st_mtime_ns])
    copy = cache_folder() / f"archive-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.zip"
    if zipfile.is_zipfile(copy):
        return copy
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with replacing(copy) as temporary:
            _copy_tar_to_zip(path, temporary)
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{path} is not a whole .tgz file; replace or delete it") from error
    except OSError as error:
        raise InputError(f"cannot copy {path} to the cache ({error}); unpack it") from error
    return copy


def _copy_tar_to_zip(tar_path: Path, zip_path: Path) -> None:
    """Write every regular file of a gzipped tar to a new zip."""
    with gzip.open(tar_path) as stream:
        with tarfile.open(fileobj=stream, mode="r|") as tar, zipfile.ZipFile(zip_path, "w") as copy:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    copy.writestr(posixpath.normpath(member.name), file.read())
        stream.read()  # gzip's checksum is at the end
