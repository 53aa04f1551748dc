"""`Dataset`, `ImageFolder` and `TarDataset`."""

import gzip
import io
import tarfile

import pytest
import torch
import torchvision
from PIL import Image
from samples import body_of, lay_out, numbered, shard, unique, write
from trainer import number_of

import awning
from harness import FaultyOrigin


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
    proxy.s3.put(bucket, "a", b"new").ok()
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


def test_an_image_folder_lists_its_samples_and_leaves_out_what_macos_adds(proxy, origin):
    objects = {"a/1.png": image(1), "a/._1.png": b"fork", "b/2.png": image(2), "b/.DS_Store": b""}
    url = f"s3://{write(origin, unique('data'), objects)}"
    assert awning.ImageFolder(url).samples == [("a/1.png", 0), ("b/2.png", 1)]
    assert awning.ImageFolder(url, keys=["a/._1.png"]).samples == [("a/._1.png", 0)]


def test_replacing_samples_is_warned_of_and_targets_can_be_changed(proxy, origin, caplog):
    url = f"s3://{write(origin, unique('data'), {'a/1.png': b'1', 'b/2.png': b'22'})}"
    data = awning.ImageFolder(url, decode=len)
    data.samples = data.imgs[:1]
    assert "does not change what the dataset gives" in caplog.text
    data.targets = [5, 7]
    [(sizes, labels)] = awning.DataLoader(data + data, 4, shuffle=False)
    assert (sizes.tolist(), labels.tolist()) == ([1, 2, 1, 2], [5, 7, 5, 7])


def test_a_class_whose_images_are_all_left_out_shifts_no_label_in_silence(proxy, origin, caplog):
    objects = {"ant/1.png": image(1), "bee/1.gif": image(2, "GIF"), "cat/1.png": image(3)}
    url = f"s3://{write(origin, unique('data'), objects | {'labels/all.json': b'{}'})}"
    with pytest.raises(ValueError, match=r"bee/1\.gif"):
        awning.ImageFolder(url)
    assert list(awning.ImageFolder(url, classes=["ant", "bee", "cat"]).targets) == [0, 2]
    assert list(awning.ImageFolder(url, suffixes=[".png", ".gif"]).targets) == [0, 1, 2]
    assert "the folder labels holds no image" in caplog.text


@pytest.mark.parametrize("loader", [torch.utils.data.DataLoader, awning.DataLoader])
def test_an_overridden_getitem_runs_with_one_request_for_each_batch(proxy, url, loader):
    class Negated(awning.Dataset):
        def __getitem__(self, index):
            return -super().__getitem__(index), index

    data = Negated(url, number_of)
    before = proxy.metric("awning_requests_total", op="Batch")
    values, indices = map(torch.cat, zip(*loader(data, 500), strict=True))
    assert proxy.metric("awning_requests_total", op="Batch") == before + 3
    assert (sorted(indices.tolist()), values.tolist()) == (list(range(1001)), (-indices).tolist())
    assert data[5] == (-5, 5)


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


@pytest.mark.parametrize(
    "pattern",
    ["{{a,b}}/{{0..1}}.tar", "a/{{0,1}}.tar::{url}/b/{{0..1}}.tar", "{{a/0,a/1,b/{{0,1}}}}.tar"],
)
def test_a_pattern_names_shards_in_several_folders(proxy, origin, pattern):
    names = [f"{folder}/{number}.tar" for folder in "ab" for number in range(2)]
    shards = {name: shard({"x.txt": b""}) for name in [*names, "c/0.tar"]}
    url = f"s3://{write(origin, unique('data'), shards)}"
    data = awning.TarDataset(f"{url}/{pattern.format(url=url)}", lambda key, _: key)
    assert list(data) == data.keys == [f"{name}#x" for name in names]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("d/train-*.tar", ["d/train-0", "d/train-1"]),
        ("*/{val,train}-*0.tar", ["d/val-0", "d/train-0"]),
        ("d/**/train-0.tar", ["d/train-0", "d/train-old/train-0"]),
    ],
)
def test_a_star_matches_within_a_name(proxy, origin, pattern, found):
    names = ["d/train-0", "d/train-1", "d/val-0", "d/train-old/train-0"]
    shards = {f"{name}.tar": shard({"a.txt": name.encode()}) for name in names}
    url = f"s3://{write(origin, unique('data'), shards)}"
    assert [it["txt"].decode() for it in awning.TarDataset(f"{url}/{pattern}")] == found
    with pytest.raises(ValueError, match=r"no file matches .*/d/\*\.parquet"):
        awning.ParquetDataset(f"{url}/d/*.parquet")


def test_members_of_no_sample_are_left_out_wherever_they_lie(proxy, origin):
    names = ["__meta__/a.json", "a.jpg", "README", "__meta__/info.json", "._a.cls", "a.cls", "b.x"]
    shards = {"0.tar": shard({name: name.encode() for name in names}), "._0.tar": b"fork"}
    data = awning.TarDataset(f"s3://{write(origin, unique('data'), shards)}")
    assert list(data) == [{"jpg": b"a.jpg", "cls": b"a.cls"}, {"x": b"b.x"}]


def test_a_compressed_shard_among_others_is_refused_by_name(proxy, origin):
    shards = {"0.tar": shard({"a.x": b""}), "1.tar.gz": gzip.compress(shard({"b.x": b""}))}
    with pytest.raises(awning.AwningError, match=r"1\.tar\.gz"):
        awning.TarDataset(f"s3://{write(origin, unique('data'), shards)}")


def test_a_split_of_shards_trains_without_a_list_of_all_keys(proxy, origin):
    shards = {f"{n}.tar": shard({f"d/{at}.cls": b"1" for at in range(50)}) for n in range(4)}
    url = f"s3://{write(origin, unique('data'), shards)}"
    bodies = []

    def record(exchange):
        bodies.append(exchange.body)
        exchange.send(exchange.fetch())

    with FaultyOrigin(proxy) as relay:
        relay.inject(record)
        data = awning.TarDataset(url, lambda key, _: key, client=awning.Client(relay.url))
        part, _ = torch.utils.data.random_split(data, [150, 50])
        [keys] = awning.DataLoader(part, 150, sampling="stream", collate_fn=list)
        assert not any(b'"return_keys":true' in body for body in bodies)
        assert sorted(keys) == sorted(data.keys[at] for at in part.indices)


def test_a_rewritten_shard_is_an_error_that_names_the_sample(proxy, origin):
    bucket = write(origin, unique("data"), {"s.tar": shard({"a.txt": b"1", "b.txt": b"2"})})
    data = awning.TarDataset(f"s3://{bucket}")
    write(origin, bucket, {"s.tar": shard({"c.txt": b"3" * 20_000})})
    proxy.invalidate(bucket)  # The scan has cached the old version.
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
        (lambda: awning.TarDataset("s3://data/{3..1}.tar"), "backwards"),
        (lambda: awning.TarDataset("s3://data/a.tar::s3://other/b.tar"), "ConcatDataset"),
        (lambda: awning.ParquetDataset("s3://data", columns="text"), "list of columns"),
        (lambda: awning.TokenDataset("s3://data", 0), "at least 1"),
        (lambda: awning.TokenDataset("s3://data", 8, dtype=">u2"), "little-endian"),
        (lambda: awning.Mix([[1, 2, 3]]), "pairs"),
        (lambda: awning.Mix([([1], 0)]), "above 0"),
    ],
)
def test_a_bad_source_is_named(proxy, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
