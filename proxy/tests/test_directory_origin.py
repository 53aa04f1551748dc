"""A directory holds plain files, refuses keys that are no paths, and keeps requests inside it."""

import os
import re
from contextlib import closing

import pytest

from harness import MIB, wait_until
from harness.store import Bucket, Store, noise, texts
from harness.uploads import Upload


@pytest.fixture
def store(directory_store):
    return directory_store


@pytest.fixture
def outside(tmp_path):
    path = tmp_path / "outside"
    path.mkdir()
    (path / "secret").write_bytes(b"hidden")
    return path


def files_under(path):
    return {str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("key", ["m//n", "m/./n", "m/z/../n", "/m/n", "..", "n" * 256, ".awning/n"])
def test_a_key_that_is_no_path_is_refused(store, key):
    store.cache("m/n", b"data")
    assert store.put(key, b"other").error == (400, "InvalidArgument")
    assert store.copy("m/n", key).error == (400, "InvalidArgument")
    assert store.get(key).status == store.copy(key, "copy").status == 404
    store.delete(key)
    assert files_under(store.origin / store.name) == {"m/n"}
    assert store.held("m/n") == b"data"


def test_a_backslash_and_a_newline_are_ordinary_characters(store):
    keys = ["m\nn", "m/n", "m\\n"]
    for key in keys:
        store.put(key, key.encode()).ok()
    assert [store.get(key).body.decode() for key in keys * 2] == keys * 2
    assert store.listing(encoding_type="url") == keys


def test_a_file_and_a_folder_cannot_share_a_name(store):
    store.put("a/b", b"data").ok()
    assert store.put("a", b"other").status == store.put("a/b/c", b"other").status == 400
    assert store.get("a").status == store.get("a/").status == store.get("a/b/c").status == 404
    store.delete("a/b").ok()
    store.put("a", b"other").ok()


def test_a_folder_marker_exists_only_once_it_is_put(store):
    store.put("a/b", b"data").ok()
    store.put("a/", b"").ok()
    store.delete("a/b").ok()
    assert (store.get("a/").status, store.listing()) == (200, ["a/"])
    store.delete("a/").ok()
    assert (store.get("a/").status, store.listing(delimiter="/")) == (404, [])


def test_dots_never_leave_the_root(serve, root, outside):
    store = Store.new(serve(root), root)
    for path in (
        f"/{store.name}/../../outside/secret",
        f"/{store.name}/%2e%2e%2f%2e%2e%2foutside%2fsecret",
        f"/{store.name}/{outside}/secret",
        "/../outside/secret",
        "/%2e%2e/outside/secret",
    ):
        assert store.s3.request("GET", path).status in (400, 404)
        assert store.s3.request("PUT", path, body=b"other").status in (400, 404)
        assert store.put("copy", b"", {"x-amz-copy-source": path}).status in (400, 404)
        store.s3.request("DELETE", path)
    store.delete_many(["../../outside/secret"])
    assert store.listing(prefix="../../outside/") == store.listing(prefix="../") == []
    assert store.request("DELETE", "k", "uploadId=..%2F..%2F..%2Foutside").status == 404
    batch = store.proxy.post("/batch", {"bucket": "..", "keys": ["outside/secret"]})
    assert b"hidden" not in batch.body
    assert (files_under(outside), (outside / "secret").read_bytes()) == ({"secret"}, b"hidden")


@pytest.mark.parametrize("absolute", [False, True])
def test_links_never_leave_the_root(serve, root, outside, absolute):
    store = Store.new(serve(root), root)
    folder = root / store.name
    target = outside if absolute else os.path.relpath(outside, folder)
    (folder / "folder").symlink_to(target)
    (folder / "file").symlink_to(f"{target}/secret")
    (root / "linked").symlink_to(outside if absolute else "../outside")

    for key in ("file", "folder/secret"):
        assert store.get(key).status == store.copy(key, "copy").status == 404
    assert store.listing() == store.listing(prefix="folder/") == []
    assert store.put("folder/new", b"other").status == 400
    store.delete("folder/secret")
    store.put("file", b"other")

    linked = Bucket(store.s3, "linked")
    for response in (linked.get("secret"), linked.put("new", b"other"), linked.page()):
        assert response.error == (404, "NoSuchBucket")
    assert texts(store.s3.request("GET", "/").xml(), "Buckets/Bucket/Name") == [store.name]
    assert (os.listdir(outside), (outside / "secret").read_bytes()) == (["secret"], b"hidden")


def test_a_relative_link_within_the_root_is_followed(store):
    store.plant("real/k", b"data")
    (store.origin / store.name / "alias").symlink_to("real")
    assert store.get("alias/k").body == b"data"
    assert store.listing() == ["alias/k", "real/k"]


def test_what_is_not_a_regular_file_is_not_an_object(store):
    folder = store.origin / store.name
    store.plant("k", b"data")
    os.mkfifo(folder / "pipe")
    (folder / "empty").mkdir()
    (folder / "loop").symlink_to("loop")
    (folder / "again").symlink_to(".")
    (folder / os.fsdecode(b"\xff")).write_bytes(b"not UTF-8")
    assert [store.get(key).status for key in ("pipe", "empty", "loop")] == [404] * 3
    assert store.listing() == store.listing(delimiter="/") == ["k"]


def test_an_etag_follows_a_change_in_place_and_is_no_md5(serve, root):
    store = Store.new(serve(root, ttl="0"), root)
    path = root / store.name / "k"
    store.cache("k", b"old")
    etag, before = store.head("k").etag, path.stat()
    assert not re.fullmatch(r'"[0-9a-f]{32}(-\d+)?"', etag)

    def rewrite_keeping_size_and_time():
        path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return path.stat().st_ctime_ns != before.st_ctime_ns

    wait_until(rewrite_keeping_size_and_time)
    response = store.get("k")
    assert (response.body, response.etag != etag) == (b"new", True)


def test_objects_and_metadata_survive_a_crash_in_mid_upload(serve, root):
    store = Store.new(serve(root), root)
    etag = store.put("k", b"old", {"content-type": "image/png", "x-amz-meta-label": "cat"}).etag
    staging = root / store.name / ".awning"
    with closing(Upload.plain(store.s3, store.path("k"), noise(8 * MIB)).start(6 * MIB)):
        wait_until(lambda: any(file.stat().st_size for file in staging.iterdir()), "staged bytes")
        store.proxy.restart()
    response = store.get("k")
    assert (response.body, response.etag, store.listing()) == (b"old", etag, ["k"])
    assert response.headers["x-amz-meta-label"] == "cat"


def test_a_failed_upload_leaves_no_file_behind(store):
    Upload.plain(store.s3, store.path("a/k"), noise(8 * MIB)).abandon(6 * MIB)
    upload = store.begin_upload("k")
    store.put_part("k", upload, 1, b"data").ok()
    store.request("DELETE", "k", upload).ok()
    assert wait_until(lambda: not files_under(store.origin / store.name), "the staged file to go")


def test_version_1_of_the_stored_metadata_is_read(store):
    store.plant("k", b"data")
    record = b"awning-metadata 1 4 0\ncontent-type: image/png\nx-amz-meta-label: cat\n"
    os.setxattr(store.origin / store.name / "k", "user.awning", record)
    headers = store.get("k").headers
    assert (headers["content-type"], headers["x-amz-meta-label"]) == ("image/png", "cat")
