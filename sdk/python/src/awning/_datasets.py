"""Map-style datasets. They import no torch, and work with any loader that indexes."""

import io
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

from . import _tar
from ._client import Client
from ._definition import folder, source_fields, split_url
from ._errors import SampleError
from ._index import index

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class Dataset:
    """The objects in a folder, each one sample, in the order of their keys.

    Args:
        url: `s3://bucket/folder`.
        decode: Makes a sample from an object's key and bytes. Without it a sample is the bytes.
        keys: The objects' whole keys in the bucket, in place of a listing of the folder.
        manifest: An object in the bucket that lists them, in place of a listing.
        suffixes: Only keys that end so, in any letter case.
        client: The proxy to use. By default `Client()`.
    """

    def __init__(
        self,
        url: str,
        decode: Callable[[str, bytes], Any] | None = None,
        *,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        suffixes: str | Iterable[str] | None = None,
        client: Client | None = None,
    ) -> None:
        self._decode = decode
        self._index = index(client, source_fields(url, keys, manifest, suffixes))

    @property
    def keys(self) -> Sequence[str]:
        """The samples' keys, by index."""
        return self._index.keys

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """Many samples in one request. `torch.utils.data.DataLoader` calls this by itself."""
        valid = range(len(self))
        ids = [valid[at] for at in indices]
        return self._samples(ids, self._index.read(ids))

    def __repr__(self) -> str:
        return f"<awning.{type(self).__name__} of {len(self)} samples>"

    def _samples(self, ids: Sequence[int], bodies: Sequence[bytes]) -> list[Any]:
        samples: list[Any] = []
        try:
            for sample_id, body in zip(ids, bodies, strict=True):
                samples.append(self._sample(sample_id, body))
        except Exception as error:
            key = self.keys[ids[len(samples)]]
            problem = f"{type(error).__name__}: {error}"
            raise SampleError(f"cannot decode {key!r}: {problem}", key) from error
        return samples

    def _sample(self, sample_id: int, body: bytes) -> Any:
        return self._decode(self.keys[sample_id], body) if self._decode else body


class ImageFolder(Dataset):
    """Images in one folder per class, as `(image, class index)`, like torchvision's.

    Args:
        url: `s3://bucket/folder`. Images that lie in it directly have no class and are left out.
        transform: Applied to each image, an RGB `PIL.Image`.
        target_transform: Applied to each class index.
        decode: Makes the image from an object's bytes, in place of Pillow.
        classes: The class names in index order, for a split that lacks some. By default the
            folders' names, sorted.

    The other arguments are those of `Dataset`.
    """

    def __init__(
        self,
        url: str,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        decode: Callable[[bytes], Any] | None = None,
        classes: Sequence[str] | None = None,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        suffixes: str | Iterable[str] | None = _IMAGE_SUFFIXES,
        client: Client | None = None,
    ) -> None:
        super().__init__(url, keys=keys, manifest=manifest, suffixes=suffixes, client=client)
        root = folder(split_url(url)[1])
        if not all(_class_of(key, root) for key in self.keys):
            inside = [key for key in self.keys if _class_of(key, root)]
            if not inside:
                raise ValueError(f"found no image in a class folder, such as {root}cat/1.png")
            super().__init__(url, keys=inside, client=client)
        self.transform = transform
        self.target_transform = target_transform
        self._open = decode or _open_rgb
        found = {_class_of(key, root) for key in self.keys}
        self.classes = sorted(found) if classes is None else list(classes)
        if unknown := found.difference(self.classes):
            raise ValueError(f"the folder {root}{min(unknown)} is not one of classes=")
        self.class_to_idx = {name: at for at, name in enumerate(self.classes)}
        targets = (self.class_to_idx[_class_of(key, root)] for key in self.keys)
        self.targets: Sequence[int] = array("i", targets)

    def _sample(self, sample_id: int, body: bytes) -> tuple[Any, Any]:
        image, target = self._open(body), self.targets[sample_id]
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )


class TarDataset(Dataset):
    """The samples in WebDataset shards, each read and cached on its own.

    Args:
        url: A folder of `.tar` shards, one shard, or a range: `s3://bucket/train-{000..146}.tar`.
        decode: Makes a sample from its key, `SHARD#SAMPLE`, and its members' bytes by lower-case
            extension, such as `{"jpg": ..., "cls": ...}`. Without it a sample is that dictionary.

    The other arguments are those of `Dataset`, and choose the shards.
    """

    def __init__(
        self,
        url: str,
        decode: Callable[[str, dict[str, bytes]], Any] | None = None,
        *,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        suffixes: str | Iterable[str] | None = ".tar",
        client: Client | None = None,
    ) -> None:
        path = split_url(url)[1]
        if path.lower().endswith((".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".tar.bz2")):
            raise ValueError(f"{url} is compressed, so its samples cannot be read one by one")
        if keys is None and manifest is None and path.lower().endswith(".tar"):
            keys = _expand_ranges(path)
        self._decode_members = decode
        self._index = index(client, source_fields(url, keys, manifest, suffixes, "tar"))

    def _sample(self, sample_id: int, body: bytes) -> Any:
        members = _tar.members(body)
        if self._decode_members is None:
            return members
        return self._decode_members(self.keys[sample_id], members)


def _class_of(key: str, root: str) -> str:
    """The name of the folder under `root` that holds `key`, or "" if it lies in `root` itself."""
    if not key.startswith(root):
        raise ValueError(f"{key!r} is not under {root!r}; keys are whole keys in the bucket")
    name, slash, _ = key[len(root) :].partition("/")
    return name if slash else ""


def _open_rgb(body: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(body)).convert("RGB")


def _expand_ranges(pattern: str) -> Iterator[str]:
    """`a-{08..10}` as `a-08`, `a-09` and `a-10`."""
    found = re.search(r"\{(\d+)\.\.(\d+)\}", pattern)
    if not found:
        yield pattern
        return
    for number in range(int(found[1]), int(found[2]) + 1):
        for rest in _expand_ranges(pattern[found.end() :]):
            yield f"{pattern[: found.start()]}{number:0{len(found[1])}}{rest}"
