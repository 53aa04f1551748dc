"""What is particular to the Hugging Face Hub: commits, tokens, links and rate limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB
from harness.hub import Hub
from harness.store import noise

REPO, TOKEN = "owner/corpus", "hf_made_up"
FILES = {"README.md": b"first", "data.bin": noise(20 * MIB)}


@pytest.fixture
def hub():
    with Hub() as hub:
        hub.commit(REPO, FILES)
        yield hub


@pytest.fixture
def mount(serve, root, hub):
    def start(url=f"hf://datasets/{REPO}", token="", **flags):
        env = {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": token, "RUST_LOG": "awning=debug"}
        return serve(root, bucket=f"hub={url}", env=env, **flags)

    return start


def tail(proxy, back):
    return proxy.s3.get("hub", "data.bin", {"range": f"bytes=-{back}"}, "?versionId=null").ok().body


def test_a_branch_that_moves_changes_nothing_until_a_restart(hub, mount):
    proxy = mount(ttl="0")
    commit = hub.commit(REPO, {"README.md": b"second"})
    assert proxy.s3.get("hub", "README.md").body == b"first"
    proxy.restart()
    assert proxy.s3.get("hub", "README.md").body == b"second"
    assert proxy.status()["buckets"][0]["url"] == f"hf://datasets/{REPO}@{commit}"


def test_a_model_and_a_branch_with_slashes(hub, mount):
    hub.commit("owner/model", {"config.json": b"{}"}, kind="model", branch="refs/pr/1")
    assert mount("hf://owner/model@refs/pr/1").s3.get("hub", "config.json").body == b"{}"


def test_the_token_opens_a_gated_repository_and_goes_to_the_hub_alone(hub, mount):
    hub.gate(REPO, TOKEN)
    refused = mount().s3.get("hub", "data.bin")
    assert refused.error == (403, "AccessDenied")
    assert b"is gated" in refused.body
    assert b"set HF_TOKEN" in refused.body
    proxy = mount(token=TOKEN)
    assert tail(proxy, 9) == FILES["data.bin"][-9:]
    assert proxy.s3.get("hub", "README.md").body == b"first"
    assert hub.counts.cdn_requests
    assert not hub.cdn_authorizations
    assert TOKEN not in proxy.log + str(proxy.status())


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        (f"hf://datasets/{REPO}@nope", 'no revision "nope"'),
        ("hf://datasets/owner/other", "If it is private, set HF_TOKEN"),
        (f"hf://{REPO}", "begins with hf://datasets/"),
    ],
)
def test_a_wrong_repository_is_named_at_the_start(mount, url, advice):
    with pytest.raises(RuntimeError, match=advice):
        mount(url)


def test_the_reads_of_a_file_share_one_link_until_it_expires(hub, mount):
    proxy = mount()
    with ThreadPoolExecutor(8) as pool:
        for resolves in (1, 2):
            tails = pool.map(lambda back: tail(proxy, back), range(1, 30))
            assert list(tails) == [FILES["data.bin"][-back:] for back in range(1, 30)]
            assert hub.counts.resolves == resolves
            hub.expire_links()


def test_more_files_than_the_rate_limit_allows_are_all_read(hub, mount):
    files = {f"{at}.bin": noise(100 + at) for at in range(100)}
    hub.commit(REPO, files)
    hub.limit(resolvers=40, window=2)
    proxy = mount()
    with ThreadPoolExecutor(16) as pool:
        read = pool.map(lambda key: proxy.s3.get("hub", key).ok().body, files)
        assert list(read) == list(files.values())
    assert hub.counts.refused < 20
