"""`Dataset`, `ImageFolder` and `TarDataset`."""

import io
import tarfile

import pytest
import torch
import torchvision
from PIL import Image
from samples import body_of, lay_out, numbered, shard, unique, write
from trainer import number_of

import awning


def image(shade, format="PNG", mode="RGB"):
    buffer = io.BytesIO()
    Image.new("L", (4, 4), shade).convert(mode).save(buffer, format)
    return buffer.getvalue()


PETS = {
    "pets/dog/1.png": image(10),
    "pets/dog/deep/2.JPG": image(20, "JPEG"),
    "pets/cat/1.png": image(30, mode="L"),
    "pets/cat-wild/1.png": image(40, mode="RGBA"),
    "pets/cat/notes.txt": b"not an image",
    "pets/cover.png": image(50),
    "pets-old/fish/1.png": image(60),
}


def test_a_dataset_indexes_like_a_list(proxy, url):
    data = awning.Dataset(url)
    assert (len(data), data.keys, data.keys[-2:]) == (1001, numbered(1001), numbered(1001)[-2:])
    assert data[torch.tensor(3)] == body_of("train/000003", 4096)
    assert data[-1] == body_of("train/001000", 4096)
    with pytest.raises(IndexError):
        data[1001]


def test_the_loader_of_pytorch_reads_a_batch_in_one_request(proxy, url):
    part = torch.utils.data.Subset(awning.Dataset(url, number_of), range(100, 200))
    before = proxy.metric("awning_requests_total", op="Batch")
    assert torch.cat(list(torch.utils.data.DataLoader(part, 50))).tolist() == list(range(100, 200))
    assert proxy.metric("awning_requests_total", op="Batch") == before + 2


def test_keys_a_manifest_or_suffixes_choose_the_samples(proxy, origin):
    bucket = write(origin, lay_out(origin, ["a.x", "b.Y", "é.y"]), {"list": "é.y\na.x\n".encode()})
    url = f"s3://{bucket}"
    assert awning.Dataset(url, suffixes=".y").keys == ["b.Y", "é.y"]
    assert awning.Dataset(url, keys=iter(["b.Y", "a.x"])).keys == ["b.Y", "a.x"]
    for manifest in ("list", f"{url}/list"):
        assert list(awning.Dataset(url, manifest=manifest)) == [body_of("é.y"), body_of("a.x")]


def test_a_new_dataset_sees_new_objects_and_an_old_one_keeps_its_own(proxy, origin):
    bucket = lay_out(origin, ["b"])
    old = awning.Dataset(f"s3://{bucket}")
    write(origin, bucket, {"a": b"new"})
    assert list(awning.Dataset(f"s3://{bucket}")) == [b"new", body_of("b")]
    assert list(awning.DataLoader(old, collate_fn=list)) == [[body_of("b")]]


def test_a_dataset_and_its_loaders_share_one_listing(proxy, url):
    data = awning.Dataset(url, number_of)
    listed = proxy.metric("awning_origin_requests_total", op="ListObjectsV2")
    for sampling in ("uniform", "carousel"):
        assert len(next(iter(awning.DataLoader(data, 5, sampling=sampling)))) == 5
    assert proxy.metric("awning_origin_requests_total", op="ListObjectsV2") == listed > 0


def test_an_image_folder_has_the_samples_and_classes_of_torchvision(proxy, origin):
    bucket, tensor = write(origin, unique("data"), PETS), torchvision.transforms.PILToTensor()
    ours = awning.ImageFolder(f"s3://{bucket}/pets", tensor, str)
    theirs = torchvision.datasets.ImageFolder(origin / bucket / "pets", tensor, str)
    assert (ours.classes, ours.class_to_idx) == (theirs.classes, theirs.class_to_idx)
    assert sorted(ours.targets) == theirs.targets
    assert sorted((x.tolist(), y) for x, y in ours) == sorted((x.tolist(), y) for x, y in theirs)


def test_classes_can_be_given_for_a_split_that_lacks_some(proxy, origin):
    url = f"s3://{write(origin, unique('data'), PETS)}/pets-old/"
    data = awning.ImageFolder(url, decode=len, classes=["cat", "fish"])
    assert list(data) == [(len(PETS["pets-old/fish/1.png"]), 1)]
    with pytest.raises(ValueError, match="pets-old/fish"):
        awning.ImageFolder(url, classes=["cat"])
    with pytest.raises(ValueError, match="no image in a class folder"):
        awning.ImageFolder(f"{url}fish")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("fault", ["missing", "undecodable"])
def test_a_bad_sample_names_its_key(proxy, origin, workers, fault):
    objects = {"cat/1.png": image(1), "cat/2.png": b"<html>"}
    bucket = write(origin, unique("data"), objects)
    data = awning.ImageFolder(f"s3://{bucket}", torchvision.transforms.PILToTensor())
    if fault == "missing":
        (origin / bucket / "cat/2.png").unlink()
    with pytest.raises(awning.SampleError, match=r"'cat/2\.png'") as caught:
        list(awning.DataLoader(data, 2, num_workers=workers))
    assert caught.value.key == "cat/2.png"
    assert fault == "missing" or "UnidentifiedImageError" in repr(caught.value.__cause__)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_sample_is_its_members_by_extension(proxy, origin, format):
    long = f"{'d' * 90}/{'é' * 30}"
    listed = {"v1.2/": b"", "v1.2/a.JPG": b"1" * 512, "v1.2/a.seg.png": b"", f"{long}.cls": b"3"}
    bucket = write(origin, unique("data"), {"w/0.tar": shard(listed, format), "w/0.json": b"{}"})
    assert list(awning.TarDataset(f"s3://{bucket}/w", lambda *sample: sample)) == [
        ("w/0.tar#v1.2/a", {"jpg": b"1" * 512, "seg.png": b""}),
        (f"w/0.tar#{long}", {"cls": b"3"}),
    ]


def test_shards_are_named_by_folder_file_or_range(proxy, origin):
    shards = {f"s-{n:02}.tar": shard({"a.cls": b"%d" % n}) for n in range(8, 13)}
    url = f"s3://{write(origin, unique('data'), shards)}"
    assert len(awning.TarDataset(url)) == 5
    assert list(awning.TarDataset(f"{url}/s-12.tar")) == [{"cls": b"12"}]
    data = awning.TarDataset(f"{url}/s-{{09..11}}.tar", lambda _, members: int(members["cls"]))
    [batch] = awning.DataLoader(data, 3, sampling="uniform", num_workers=1)
    assert sorted(batch.tolist()) == [9, 10, 11]


def test_a_rewritten_shard_is_an_error_that_names_the_sample(proxy, origin):
    bucket = write(origin, unique("data"), {"s.tar": shard({"a.txt": b"1", "b.txt": b"2"})})
    data = awning.TarDataset(f"s3://{bucket}")
    write(origin, bucket, {"s.tar": shard({"c.txt": b"3" * 20_000})})
    with pytest.raises(awning.SampleError, match=r"s\.tar#b") as caught:
        data[1]
    assert caught.value.status == 409


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: awning.Dataset("/data/train"), "s3://bucket/folder"),
        (lambda: awning.Dataset("s3://"), "s3://bucket/folder"),
        (lambda: awning.Dataset("s3://data", keys="a.png"), "list of keys"),
        (lambda: awning.Dataset("s3://data", keys=["a"], manifest="b"), "not both"),
        (lambda: awning.Dataset("s3://data", manifest="s3://other/list"), "samples' bucket"),
        (lambda: awning.TarDataset("s3://data/a.tar.gz"), "compressed"),
    ],
)
def test_a_bad_source_is_named(proxy, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
