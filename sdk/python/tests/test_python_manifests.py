"""Manifests as people make them: the right keys, or an error that names the line."""

import pandas as pd
import pytest
from samples import body_of, lay_out, write

import awning

KEYS = ["a/1.png", "b/2.png"]


def images(origin, text, keys=KEYS):
    bucket = lay_out(origin, keys)
    write(origin, bucket, {"list": text.replace("BUCKET", bucket).encode()})
    return f"s3://{bucket}"


@pytest.mark.parametrize(
    "text",
    [
        "s3://BUCKET/a/1.png\ns3://BUCKET/b/2.png",
        "\ufeffa/1.png\r\n\r\nb/2.png\r\n",
        "path\na/1.png\nb/2.png\n",
    ],
)
def test_urls_windows_lines_and_a_header_with_no_suffix_give_the_keys(proxy, origin, text):
    data = awning.ImageFolder(images(origin, text), manifest="list")
    assert data.samples == [("a/1.png", 0), ("b/2.png", 1)]


@pytest.mark.parametrize("kind", [awning.Dataset, awning.ImageFolder])
@pytest.mark.parametrize(
    "line", ['"b/2.png"', "b/2.png ", " b/2.png", "b/2.png\t1", "s3://other/b/2.png"]
)
def test_a_line_that_is_no_key_is_named(proxy, origin, kind, line):
    with pytest.raises(awning.AwningError, match="line 2"):
        kind(images(origin, f"a/1.png\n{line}\n"), manifest="list")


@pytest.mark.parametrize("text", ["path\na/1.png\n", "a/1.png,0\nb/2.png,1\n"])
def test_a_table_without_its_column_is_told_of_manifest_column(proxy, origin, text):
    with pytest.raises(awning.AwningError, match=r"line 1.*manifest_column"):
        awning.Dataset(images(origin, text), manifest="list")


def test_keys_that_look_like_mistakes_are_kept_if_they_exist(proxy, origin):
    keys = ["path", '"a"', "b "]
    assert awning.Dataset(images(origin, "\n".join(keys), keys), manifest="list").keys == keys


def test_images_that_are_named_are_not_left_out_in_silence(proxy, origin, caplog):
    keys = ["a/1.png", "b/1.gif", "c/1.png"]
    url = images(origin, "\n".join(keys), keys)
    for named in ({"manifest": "list"}, {"keys": keys}):
        with pytest.raises(ValueError, match=r"b/1\.gif"):
            awning.ImageFolder(url, **named)
    assert list(awning.ImageFolder(url, keys=keys, classes="abc").targets) == [0, 2]
    assert "leaves out 1 of the images" in caplog.text


def test_a_tables_empty_rows_and_totals_are_no_images(proxy, origin):
    url = images(origin, "path,size\na/1.png,1\n,\n  \nb/2.png,2\nTotal,3\n")
    assert awning.ImageFolder(url, manifest="list", manifest_column="path").keys == KEYS


def test_a_column_of_a_table_may_name_the_samples(proxy, origin):
    keys = ["b, c.png", 'say "a".png']
    bucket = lay_out(origin, keys)
    table = pd.DataFrame({"label": [1, 0], "path": [keys[0], f"s3://{bucket}/{keys[1]}"]})
    manifests = {
        "list.csv": table.to_csv(index=False).encode("utf-8-sig"),
        "list.tsv": table.to_csv(sep="\t", lineterminator="\r\n").encode(),
        "list.parquet": table.to_parquet(),
    }
    write(origin, bucket, manifests)
    for name in manifests:
        data = awning.Dataset(f"s3://{bucket}", manifest=name, manifest_column="path")
        assert list(data) == list(map(body_of, keys))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na,0\n", r"named 'path', and has \['file', 'label'\]"),
        ("path,label\na,0\nb ,1\n", "line 3 has 'b '"),
        ("label,path\n0,a\n1\n", "line 3 has None"),
        ("path,label\na,b,0\n", "line 2 has more fields"),
        ('path\na\n"b"c\n', "line 3"),
        ("path\ns3://other/a\n", "line 2 names s3://other/a"),
        ("path,label\na,0\nTotal,1\n", "line 3 must name an object.*Total"),
        ("path;label\na;0\n", "separated by commas"),
    ],
)
def test_a_bad_line_of_a_table_is_named(proxy, origin, text, message):
    bucket = write(origin, lay_out(origin, ["a"]), {"list.csv": text.encode()})
    with pytest.raises(ValueError, match=rf"list\.csv.*{message}"):
        awning.Dataset(f"s3://{bucket}", manifest="list.csv", manifest_column="path")
