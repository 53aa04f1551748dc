"""Real clients work against the stand-ins for the Hugging Face Hub, GCS and Azure."""

import hashlib
from pathlib import Path

import huggingface_hub
import obstore
import pytest
from huggingface_hub import HfApi, HfFileSystem, errors
from obstore.exceptions import AlreadyExistsError, PreconditionError, UnauthenticatedError
from obstore.store import AzureStore, GCSStore

from harness import MIB, Client
from harness.azurite import Azurite
from harness.gcs import Gcs
from harness.hub import Hub
from harness.store import noise

REPO = "owner/corpus"
SHARD = "data/train/0.parquet"
FILES = {"README.md": b"# Corpus\n", "data/a b+é#.txt": b"text", SHARD: noise(5000)}
ODD_KEYS = ["a b", "a%20b", "a+b", "a?b#c", "d/é&<", "d/e/f", "z"]
PLAIN_HTTP = {"allow_http": True}


def require_loopback(request):
    if request.url.host != "127.0.0.1":
        pytest.fail(f"stopped a request to {request.url}")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as hub:
        # The library reads its environment once, on import.
        template = "{repo_id}/resolve/{revision}/{filename}"
        settings = {
            "ENDPOINT": hub.endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": f"{hub.endpoint}/{template}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        huggingface_hub.close_session()
        huggingface_hub.get_session().event_hooks["request"].append(require_loopback)
        hub.commit(REPO, FILES)
        yield hub
        huggingface_hub.close_session()


def download(hub, path, token=False, **options):
    api = HfApi(hub.endpoint, token=token)
    return Path(api.hf_hub_download(REPO, path, repo_type="dataset", **options)).read_bytes()


def test_the_hub_lists_directories_before_files_in_pages(hub):
    hub.page_size = 2
    api = HfApi(hub.endpoint, token=False)
    tree = list(api.list_repo_tree(REPO, recursive=True, repo_type="dataset"))
    assert [entry.path for entry in tree] == ["data", "data/train", *FILES]
    assert tree[-1].lfs.sha256 == hashlib.sha256(FILES[SHARD]).hexdigest()
    assert hub.counts.api == 3
    folder = api.list_repo_tree(REPO, "data", repo_type="dataset")
    assert [entry.path for entry in folder] == ["data/train", "data/a b+é#.txt"]
    assert api.list_repo_files(REPO, repo_type="dataset") == list(FILES)


@pytest.mark.parametrize("kind", ["dataset", "model"])
def test_a_snapshot_of_an_old_commit_or_a_branch_has_its_files(hub, kind):
    old = hub.commit(REPO, FILES, kind)
    hub.commit(REPO, {"new": b""}, kind)
    hub.commit(REPO, {"0.parquet": b"PAR1"}, kind, branch="refs/convert/parquet")
    api = HfApi(hub.endpoint, token=False)
    trees = {old: FILES, "main": {"new": b""}, "refs/convert/parquet": {"0.parquet": b"PAR1"}}
    for revision, files in trees.items():
        folder = Path(api.snapshot_download(REPO, repo_type=kind, revision=revision))
        assert {path: (folder / path).read_bytes() for path in files} == files
        assert api.repo_info(REPO, repo_type=kind, revision=revision).sha == folder.name


@pytest.mark.parametrize("path", ["README.md", SHARD])
def test_the_hub_sends_only_the_range_asked_for(hub, path):
    files = HfFileSystem(endpoint=hub.endpoint, token=False, skip_instance_cache=True)
    with files.open(f"datasets/{REPO}/{path}", cache_type="none") as file:
        file.seek(2)
        assert file.read(4) == FILES[path][2:6]
    assert hub.counts.bytes == 4


def test_a_gated_repository_is_listed_freely_and_read_with_its_token(hub):
    hub.gate(REPO, "hf_right")
    assert HfApi(hub.endpoint, token=False).list_repo_files(REPO, repo_type="dataset")
    for token, status in ((False, 401), ("hf_wrong", 403)):
        with pytest.raises(errors.GatedRepoError) as refusal:
            download(hub, SHARD, token)
        assert refusal.value.response.status_code == status
    for path, data in FILES.items():
        assert download(hub, path, "hf_right") == data
    assert (hub.counts.cdn_requests, hub.cdn_authorizations) == (1, [])


def test_the_hub_says_what_is_missing(hub):
    with pytest.raises(errors.RevisionNotFoundError):
        download(hub, SHARD, revision="absent")
    with pytest.raises(errors.EntryNotFoundError):
        download(hub, "absent")
    hub.make_private(REPO, "hf_right")
    with pytest.raises(errors.HfHubHTTPError, match="401 Unauthorized"):
        download(hub, SHARD)
    with pytest.raises(errors.RepositoryNotFoundError):
        download(hub, SHARD, "hf_wrong")
    assert download(hub, SHARD, "hf_right") == FILES[SHARD]


def test_a_spent_quota_refuses_only_its_own_class_of_requests(hub):
    hub.limit(api=1)
    api = HfApi(hub.endpoint, token=False)
    api.dataset_info(REPO)
    with pytest.raises(errors.HfHubHTTPError, match=r"0/1 requests remaining in current 300s"):
        api.dataset_info(REPO)
    assert download(hub, SHARD) == FILES[SHARD]
    assert hub.counts.refused == 1


def test_an_expired_link_is_refused(hub):
    redirect = Client(hub.endpoint).request("GET", f"/datasets/{REPO}/resolve/main/{SHARD}")
    link = redirect.headers["location"].removeprefix(hub.cdn_endpoint)
    cdn = Client(hub.cdn_endpoint)
    assert cdn.request("GET", link).ok().etag != redirect.headers["x-linked-etag"]
    hub.expire_links()
    assert cdn.request("GET", link).status == 403


def gcs_store(gcs, account):
    config = {"service_account": str(account), "base_url": gcs.endpoint}
    return GCSStore("bucket", config=config, client_options=PLAIN_HTTP)


@pytest.fixture(params=["gcs", "azure"])
def emulated(request, tmp_path):
    """A server with an empty bucket, and obstore's client for that bucket."""
    with Gcs() if request.param == "gcs" else Azurite() as server:
        server.make_bucket("bucket")
        if isinstance(server, Gcs):
            server.page_size = 2
            yield server, gcs_store(server, server.service_account_file(tmp_path))
        else:
            config = {name.lower(): value for name, value in server.env.items()}
            yield server, AzureStore("bucket", config=config, client_options=PLAIN_HTTP)


def test_obstore_reads_and_lists(emulated):
    server, store = emulated
    for key in ODD_KEYS:
        server.put("bucket", key, key.encode(), content_type="text/csv", metadata={"by": "me"})
    listed = {meta["path"]: meta for meta in obstore.list(store).collect()}
    assert sorted(listed) == sorted(ODD_KEYS)
    for key in ODD_KEYS:
        got = obstore.get(store, key, options={"if_match": obstore.head(store, key)["e_tag"]})
        assert got.attributes == {"Content-Type": "text/csv", "by": "me"}
        assert got.bytes() == key.encode()
    assert obstore.get_range(store, "d/e/f", start=1, end=4) == b"/e/"
    assert obstore.list_with_delimiter(store)["common_prefixes"] == ["d"]
    with pytest.raises(PreconditionError):
        obstore.get(store, "z", options={"if_match": '"0x1"'})
    if isinstance(server, Gcs):
        after = obstore.list(store, offset="d/e/f").collect()
        assert [meta["path"] for meta in after] == ["d/é&<", "z"]


def test_obstore_writes_copies_and_deletes(emulated):
    server, store = emulated
    data = noise(6 * MIB)
    obstore.put(store, "in parts", data, use_multipart=True, chunk_size=5 * MIB)
    obstore.copy(store, "in parts", "a+copy?")
    obstore.put(store, "small", b"small", mode="create")
    with pytest.raises(AlreadyExistsError):
        obstore.put(store, "small", b"other", mode="create")
    assert server.get("bucket", "a+copy?") == data
    obstore.delete(store, ["in parts", "a+copy?"])
    assert server.keys("bucket") == ["small"]
    with pytest.raises(FileNotFoundError):
        obstore.get(store, "in parts")


def test_gcs_admits_its_own_accounts_and_readers_of_public_buckets(tmp_path):
    with Gcs() as gcs, Gcs() as other:
        gcs.make_bucket("bucket")
        gcs.make_bucket("open", public=True)
        gcs.put("open", "key", b"data")
        anonymous = Client(gcs.endpoint)
        assert anonymous.get("open", "key").body == b"data"
        assert anonymous.put("open", "key", b"").error == (403, "AccessDenied")
        assert anonymous.get("bucket", "key").error == (403, "AccessDenied")
        with pytest.raises(UnauthenticatedError):
            obstore.get(gcs_store(gcs, other.service_account_file(tmp_path)), "key")


def test_gcs_answers_each_delete_of_a_batch():
    calls = "".join(
        f"--edge\r\nContent-Type: application/http\r\nContent-ID: <edge+{number}>\r\n\r\n"
        f"DELETE /storage/v1/b/bucket/o/{key} HTTP/1.1\r\n\r\n\r\n"
        for number, key in enumerate(["a%2Fb", "absent"])
    )
    headers = {
        "content-type": "multipart/mixed; boundary=edge",
        "authorization": f"Bearer {Gcs.token}",
    }
    with Gcs() as gcs:
        gcs.make_bucket("bucket")
        gcs.put("bucket", "a/b", b"data")
        body = f"{calls}--edge--\r\n".encode()
        reply = Client(gcs.endpoint).request("POST", "/batch/storage/v1", headers, body).ok()
        assert b"<response-edge+0>\r\n\r\nHTTP/1.1 204" in reply.body
        assert b"<response-edge+1>\r\n\r\nHTTP/1.1 404" in reply.body
        assert gcs.keys("bucket") == []
