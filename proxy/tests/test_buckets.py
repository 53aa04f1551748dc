"""`--bucket`: its settings, what is kept apart for each origin, and what a restart keeps."""

import base64
import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KIB, Hold, run_awning, wait_until
from harness.azurite import Azurite
from harness.cluster import Cluster
from harness.valkey import Valkey

SECRET = base64.b64encode(b"a secret that no message may show").decode()


def folders(tmp_path, *names):
    for name in names:
        (tmp_path / name).mkdir()
        for at in range(20):
            (tmp_path / name / str(at)).write_text(name * KIB)
    return [tmp_path / name for name in names]


def minio_keys(minio):
    return {"AWS_ACCESS_KEY_ID": minio.keys.access, "AWS_SECRET_ACCESS_KEY": minio.keys.secret}


def job_names(proxy):
    return sorted(job["job"] for job in proxy.status()["jobs"])


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--bucket", "a=ftp://b"], "s3://BUCKET, http(s)://HOST/BUCKET, gs://BUCKET, az://"),
        (["--bucket", "a=.", "--bucket", "a=.."], '"a" is given twice'),
        (["--bucket", f"az://c?sig={SECRET}"], "NAME=URL"),
        (["--bucket", f"a=az://c?sig={SECRET}"], "give credentials in the environment"),
        (["--bucket", f"a=http://me:{SECRET}@127.0.0.1:9/b"], "has a login"),
        (["--bucket", "a b=."], "a name has only"),
        (["--bucket", "a=missing"], "give an existing folder"),
        (["--bucket", "a=gs://b"], "GOOGLE_APPLICATION_CREDENTIALS"),
        (["--bucket", "a=az://b"], "AZURE_STORAGE_ACCOUNT_NAME"),
        (["--origin", ".", "--origin", ".."], "--bucket NAME=URL"),
    ],
)
def test_a_wrong_flag_names_the_cause_and_no_secret(tmp_path, flags, advice):
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--origin-timeout", "1s"]
    result = run_awning("serve", *ports, *flags, env={"HOME": str(tmp_path)}, cwd=tmp_path)
    assert result.returncode != 0
    assert advice in result.stderr
    assert SECRET not in result.stderr


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ('ttl = "1m"', "give it a url"),
        ('url = "."\nttl = "soon"', "[buckets.a]: ttl:"),
        (f'url = "."\ntoken = "{SECRET}"', 'no option "token"'),
        (f'url = "gs://b"\nsecret = "{SECRET}"', 'no option "secret"'),
        (f'url = "s3://b"\nsecret_key = "{SECRET}"', "both access_key and secret_key"),
    ],
)
def test_a_wrong_table_names_the_cause_and_no_secret(tmp_path, table, advice):
    (tmp_path / "awning.toml").write_text(f"[buckets.a]\n{table}")
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    result = run_awning("serve", *ports, "--config", "awning.toml", cwd=tmp_path)
    assert advice in result.stderr
    assert SECRET not in result.stderr


def test_wrong_credentials_show_in_the_status_but_their_secret_nowhere(serve, root):
    with Azurite() as azure:
        azure.make_bucket("own")
        text = f"AccountName={azure.account};AccountKey={SECRET};BlobEndpoint={azure.endpoint}"
        env = {"AZURE_STORAGE_CONNECTION_STRING": text, "RUST_LOG": "debug"}
        proxy = serve(root, bucket="azure=az://own", env=env)
        reply = proxy.s3.get("azure", "key")
    assert reply.error == (403, "AccessDenied")
    assert "credentials" in proxy.status()["buckets"][0]["error"]
    assert proxy.metric("awning_bucket_up", bucket="azure") == 0
    assert "Azure says" in proxy.cli("status").stdout
    assert SECRET not in reply.body.decode() + json.dumps(proxy.status()) + proxy.log


def test_each_bucket_has_its_own_ttl_and_other_names_go_to_the_origin(serve, tmp_path):
    kept, checked = folders(tmp_path, "k", "c")
    (tmp_path / "awning.toml").write_text(f'[buckets.checked]\nurl = "{checked}"\nttl = 0')
    proxy = serve(tmp_path, config=tmp_path / "awning.toml", ttl="forever")
    for bucket, folder in [("k", kept), ("checked", checked)]:
        proxy.s3.get(bucket, "0").ok()
        (folder / "0").write_text("new")
    assert [len(proxy.s3.get(bucket, "0").body) for bucket in ("k", "checked")] == [KIB, 3]
    buckets = proxy.s3.boto3().list_buckets()["Buckets"]
    assert [it["Name"] for it in buckets] == ["c", "checked", "k"]


def test_an_origin_that_hangs_takes_no_connection_or_prefetch_from_another(serve, minio, faulty):
    bucket = minio.bucket({f"{at:03}": b"x" for at in range(300)})
    urls = [f"hung={faulty.url}/{bucket}", f"well={minio.url}/{bucket}"]
    options = {"origin_connections": 8, "origin_timeout": "5m", "env": minio_keys(minio)}
    proxy = serve(minio, bucket=urls, **options)
    plans = {}
    for name in ("hung", "well"):
        proxy.post("/job", {"job": name, "bucket": name, "sampling": "uniform"}).ok()
        plans[name] = proxy.post("/plan", {"job": name, "epoch": 0}).ok().json()["ids"]
    faulty.inject(hold := Hold(), "GET", times=1000)
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(proxy.post, "/batch", {"job": "hung", "ids": plans["hung"][:20]})
        wait_until(lambda: proxy.metric("awning_bucket_requests_total", bucket="hung") > 8)
        proxy.post("/batch", {"job": "well", "ids": plans["well"][:1]}).ok()
        wait_until(lambda: proxy.metric("awning_bucket_requests_total", bucket="well") > 300)
        assert not stuck.done()
        hold.release.set()


def test_pointing_a_name_elsewhere_drops_only_its_entries_and_jobs(serve, root, tmp_path):
    old, new, same = folders(tmp_path, "o", "n", "s")
    stored = {"state_dir": tmp_path / "state", "disk_dir": tmp_path / "disk", "disk": "16MiB"}
    proxy = serve(root, bucket=[f"moved={old}", f"same={same}"], ttl="forever", **stored)
    for name in ("moved", "same"):
        proxy.post("/job", {"job": name, "bucket": name}).ok()
        proxy.s3.get(name, "0").ok()
    wait_until(lambda: proxy.metric("awning_cache_objects", tier="disk") == 2)
    proxy.stop()
    proxy.flags["bucket"] = [f"moved={new}", f"same={same}/../s/"]
    for _ in range(2):
        proxy.start()
        assert job_names(proxy) == ["same"]
        assert proxy.s3.get("moved", "0").body == b"n" * KIB
        assert proxy.s3.get("same", "0").source == "disk"
        proxy.stop()


def test_a_cluster_agrees_on_its_buckets_and_drops_the_jobs_of_one_that_moved(root, tmp_path):
    old, new, same = folders(tmp_path, "o", "n", "s")
    before, after = ([f"moved={it}", f"same={same}"] for it in (old, new))
    with Valkey(tmp_path / "valkey") as valkey, Cluster(root, valkey.url) as cluster:
        (first,) = cluster.grow(bucket=before)
        for name in ("moved", "same"):
            first.post("/job", {"job": name, "bucket": name}).ok()
        with pytest.raises(RuntimeError, match="give all nodes the same --bucket"):
            cluster.start(bucket=after)
        first.stop()
        second = cluster.start(bucket=after)
        wait_until(lambda: job_names(second) == ["same"] and "is dropped" in second.log)
        second.post("/job", {"job": "moved", "bucket": "moved"}).ok()


def test_only_the_admin_socket_adds_an_origin(serve, root, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "admin"
    proxy = serve(root, admin_socket=socket)
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    assert proxy.admin("POST", "/buckets", {"url": "/"}).status == 404
    assert proxy.post("/buckets", {"url": "/"}).status >= 400
    assert proxy.status()["buckets"] == []
