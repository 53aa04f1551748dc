"""Images in one folder for each class."""

import io
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ._client import Client, locate
from ._datasets import Dataset
from ._definition import folder, source_fields, split_url
from ._index import index
from ._job import Job
from ._log import logger
from ._origins import Url

_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_RARER_SUFFIXES = (".gif", ".avif", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".pbm", ".tga")
# More keys than this might not fit into one request.
_MOST_KEYS = 2_000_000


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
        url: Url,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        decode: Callable[[bytes], Any] | None = None,
        classes: Sequence[str] | None = None,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        manifest_column: str | None = None,
        suffixes: str | Iterable[str] | None = _SUFFIXES,
        client: Client | None = None,
    ) -> None:
        self.transform = transform
        self.target_transform = target_transform
        self._make_image = decode or _open_rgb
        url = locate(url, client)
        self._root = folder(split_url(url)[1])
        self._given_classes = classes
        self._listed: list[tuple[str, int]] | None = None
        source = source_fields(url, keys, manifest, suffixes, manifest_column=manifest_column)
        self._index_source(client, source)

    @property
    def samples(self) -> list[tuple[str, int]]:
        """Each image's key and class index. The list is made when it is first asked for."""
        if self._listed is None:
            self._listed = list(zip(self.keys, self.targets, strict=True))
        return self._listed

    @samples.setter
    def samples(self, samples: list[tuple[str, int]]) -> None:
        logger.warning(
            "replacing samples does not change what the dataset gives. Choose images with a Subset "
            "or keys=, and change labels in targets"
        )
        self._listed = samples

    imgs = samples

    def _find_samples(self, source: Mapping[str, Any]) -> Job:
        if source.get("suffixes"):
            found = self._list_images(source)
        else:
            found = index(self._index_client, source)
        if all(map(self._class_of, found.keys)):
            return found
        return self._find_keys(source, [key for key in found.keys if self._class_of(key)])

    def _list_images(self, source: Mapping[str, Any]) -> Job:
        """Look beyond `suffixes`, since a folder that they leave empty moves the later classes."""
        wider = [] if "prefix" in source else [*source["suffixes"], *_SUFFIXES, *_RARER_SUFFIXES]
        listed = index(self._index_client, {**source, "suffixes": wider})
        suffixes = tuple(suffix.lower() for suffix in source["suffixes"])
        images = [key for key in listed.keys if key.lower().endswith(suffixes)]
        if len(images) == len(listed):
            return listed
        if self._given_classes is None:
            self._check_classes(listed.keys, images)
        if wider:
            left_out = len(listed) - len(images)
            logger.warning("suffixes= leaves out %d of the images that were named", left_out)
        if len(images) > _MOST_KEYS:
            return index(self._index_client, source)
        return self._find_keys(source, [key for key in images if self._class_of(key)])

    def _check_classes(self, keys: Sequence[str], images: Sequence[str]) -> None:
        classes = {"", *map(self._class_of, images)}
        strays = [key for key in keys if self._class_of(key) not in classes]
        for key in strays:
            if key.lower().endswith(_SUFFIXES + _RARER_SUFFIXES):
                raise ValueError(
                    f"the folder {self._root}{self._class_of(key)} has only images that suffixes= "
                    f"leaves out, such as {key}. Add that suffix, or name the classes in classes="
                )
        for name in sorted(set(map(self._class_of, strays))):
            logger.warning("the folder %s%s holds no image, so it is no class", self._root, name)

    def _find_keys(self, source: Mapping[str, Any], keys: list[str]) -> Job:
        if not keys:
            raise ValueError(f"found no image in a class folder, such as {self._root}cat/1.png")
        return index(
            self._index_client, {"bucket": source["bucket"], "format": "objects", "keys": keys}
        )

    def _adopt_index(self, found: Job) -> None:
        names = set(map(self._class_of, found.keys))
        self.classes = sorted(names) if self._given_classes is None else list(self._given_classes)
        if unknown := names.difference(self.classes):
            raise ValueError(f"the folder {self._root}{min(unknown)} is not one of classes=")
        self.class_to_idx = {name: at for at, name in enumerate(self.classes)}
        targets = (self.class_to_idx[self._class_of(key)] for key in found.keys)
        self.targets: Sequence[int] = array("i", targets)
        self._index = found
        self._listed = None

    def _class_of(self, key: str) -> str:
        """The name of the class folder that holds `key`, or "" if it lies in none."""
        if not key.startswith(self._root):
            raise ValueError(
                f"{key!r} is not under {self._root!r}; keys are whole keys in the bucket"
            )
        name, slash, _ = key[len(self._root) :].partition("/")
        return name if slash else ""

    def _sample(self, sample_id: int, body: bytes) -> tuple[Any, Any]:
        image, target = self._make_image(body), self.targets[sample_id]
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )


def _open_rgb(body: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(body)).convert("RGB")
