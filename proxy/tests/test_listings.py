"""Listings give every key once, in byte order, and show the proxy's own writes at once."""

import pytest

from harness import Response
from harness.store import texts

# "-" and "." sort before "/", and "0" after it, which trips a walk that sorts by folder.
TREE = ["a-b", "a.txt", "a/1", "a/2", "a/deep/3", "a/deep/er/4", "a0", "b/5", "c", "d/e-f/6"]


def expected_listing(keys, prefix="", delimiter="", after=""):
    names = set()
    for key in keys:
        if key.startswith(prefix) and key > after:
            cut = key.find(delimiter, len(prefix)) if delimiter else -1
            names.add(key if cut < 0 else key[: cut + len(delimiter)])
    return sorted(names)


@pytest.fixture
def tree(store):
    for key in TREE:
        store.plant(key, key.encode())
    return store


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("delimiter", [None, "", "/"])
def test_prefixes_delimiters_and_pages_give_every_name_once(tree, version, delimiter):
    given = {} if delimiter is None else {"delimiter": delimiter}
    for prefix in ("", "a", "a/", "a/de", "a/deep/", "c", "c/", "none/"):
        expected = expected_listing(TREE, prefix, delimiter)
        for size in (1, 3, 1000, 1):
            assert tree.listing(version, prefix=prefix, max_keys=size, **given) == expected


def test_a_delimiter_need_not_be_a_slash(tree):
    for version in (1, 2):
        assert tree.listing(version, delimiter="-") == expected_listing(TREE, delimiter="-")


@pytest.mark.parametrize("after", ["a", "a-b", "a/1", "a/deep", "a0", "bb", "z"])
def test_a_listing_starts_after_its_marker(tree, after):
    expected = expected_listing(TREE, after=after)
    for _ in range(2):
        assert tree.listing(1, marker=after, max_keys=4) == expected
        assert tree.listing(2, start_after=after, max_keys=4) == expected


def test_a_page_describes_itself_and_its_objects(tree):
    for _ in range(2):
        page = tree.page(prefix="a", delimiter="/", max_keys=3).ok().xml()
        facts = ("Name", "Prefix", "Delimiter", "MaxKeys", "KeyCount", "IsTruncated")
        assert [page.findtext(name) for name in facts] == [tree.name, "a", "/", "3", "3", "true"]
        assert texts(page, "Contents/Size") == ["3", "5"]
        assert texts(page, "Contents/ETag") == [tree.head("a-b").etag, tree.head("a.txt").etag]
        assert len(texts(page, "Contents/LastModified")) == 2


def test_a_page_holds_at_most_a_thousand_keys(directory_store):
    keys = [f"{number:04}" for number in range(2100)]
    for key in keys:
        directory_store.plant(key, b"")
    assert len(directory_store.page(max_keys=5000).xml().findall("Contents")) == 1000
    assert directory_store.listing(1) == directory_store.listing(2) == keys


def test_a_page_of_no_keys_is_empty(tree):
    page = tree.page(max_keys=0).ok().xml()
    assert (page.findall("Contents"), page.findtext("KeyCount")) == ([], "0")


@pytest.mark.parametrize(
    "parameters", [{"max_keys": -1}, {"max_keys": "many"}, {"encoding_type": "rot13"}], ids=str
)
def test_a_bad_parameter_is_400(store, parameters):
    assert store.page(**parameters).error == (400, "InvalidArgument")


def test_listing_a_missing_bucket_is_404(store):
    assert store.s3.request("GET", "/no-such-bucket?list-type=2").error == (404, "NoSuchBucket")


def test_every_kind_of_write_shows_in_the_next_listing(tree):
    keys = set(TREE)

    def check():
        for version in (1, 2):
            assert tree.listing(version, max_keys=4) == expected_listing(keys)
            assert tree.listing(version, delimiter="/") == expected_listing(keys, delimiter="/")
            assert tree.listing(version, prefix="a/") == expected_listing(keys, "a/")

    check()
    tree.put("a/new", b"new").ok()
    keys.add("a/new")
    check()
    tree.copy("c", "z/copy").ok()
    keys.add("z/copy")
    check()
    tree.put_in_parts("0-first", [b"part"]).ok()
    keys.add("0-first")
    check()
    tree.delete("b/5").ok()
    keys.remove("b/5")
    check()
    tree.delete_many(["a/1", "d/e-f/6"]).ok()
    keys -= {"a/1", "d/e-f/6"}
    check()


def test_an_overwrite_changes_the_listed_size_and_etag(tree):
    tree.page(prefix="c").ok()
    etag = tree.put("c", b"longer").ok().etag
    page = tree.page(prefix="c").xml()
    assert (texts(page, "Contents/Size"), texts(page, "Contents/ETag")) == (["6"], [etag])


def test_a_repeated_listing_does_not_reach_the_origin(faulty_store, faulty):
    store = faulty_store()
    store.plant("k", b"data")
    assert [store.listing() for _ in range(3)] == [["k"]] * 3
    assert len(faulty.seen("GET", "")) == 1


@pytest.mark.parametrize("version", [1, 2])
def test_empty_pages_from_the_origin_lose_no_key(faulty_store, faulty, version):
    """S3 may promise more and then send an empty page, in the middle or at the end."""
    pages = [["a", "b"], [], ["c"], []]

    def paged(exchange):
        query = exchange.seen.query
        cursor = query.get("continuation-token") or query.get("marker") or query.get("start-after")
        cursors = [None, "b", "b0", "c"]
        number = cursors.index(cursor or None)
        contents = "".join(
            f"<Contents><Key>{key}</Key><Size>0</Size><ETag>&quot;e&quot;</ETag>"
            "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
            for key in pages[number]
        )
        more = "<IsTruncated>false</IsTruncated>"
        if number + 1 < len(pages):
            tag = "NextContinuationToken" if "list-type" in query else "NextMarker"
            more = f"<IsTruncated>true</IsTruncated><{tag}>{cursors[number + 1]}</{tag}>"
        body = f"<ListBucketResult><Name>{store.name}</Name>{more}{contents}</ListBucketResult>"
        exchange.send(Response.of(200, {"content-type": "application/xml"}, body.encode()))

    store = faulty_store()
    faulty.inject(paged, "GET", "")
    assert [store.listing(version) for _ in range(2)] == [["a", "b", "c"]] * 2


def test_buckets_are_listed_and_probed(store):
    assert store.name in texts(store.s3.request("GET", "/").ok().xml(), "Buckets/Bucket/Name")
    assert store.request("HEAD", None).status == 200
    assert store.s3.request("HEAD", "/no-such-bucket").status == 404
