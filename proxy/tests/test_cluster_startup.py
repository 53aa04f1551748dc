"""Joining: the kinds of Valkey, and the nodes that are refused."""

import pytest
from cluster_load import KEYS, SIZE, wait_for_pooling
from samples import Job, lay_out

from harness import run_awning
from harness.cluster import SECRET, Cluster
from harness.proxy import DEFAULT_FLAGS, command_line
from harness.valkey import Valkey, sharded

PASSWORD = "p@ss/w:rd"


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey"), password=PASSWORD) as valkey:
        yield valkey


@pytest.fixture(scope="module")
def member(origin, valkey):
    with Cluster(origin, valkey.url) as cluster:
        yield cluster.grow()[0]


@pytest.fixture
def refusal(origin, valkey, member):
    """Starts a node that must be refused, and returns its reason."""

    def start(secret=SECRET, env=None, **flags):
        flags = {**DEFAULT_FLAGS, "origin": origin, "cluster": valkey.url, "policy": "lru"} | flags
        env = (env or {}) | ({"AWNING_CLUSTER_SECRET": secret} if secret else {})
        done = run_awning("serve", *command_line(flags), env=env, timeout=30)
        assert (done.returncode in (1, 2), done.stdout) == (True, ""), done.stderr
        (reason,) = (line for line in done.stderr.splitlines() if " INFO " not in line)
        assert len(member.status()["peers"]) == 1
        return reason

    return start


def assert_works(root, url, **options):
    bucket = lay_out(root, KEYS, SIZE)
    with Cluster(root, url, policy="lru", **options) as cluster:
        first, second = cluster.grow(2)
        wait_for_pooling(cluster, bucket)
        job = Job(first.s3, bucket)
        plan = job.plan(0)
        job.client = second.s3
        assert job.plan(0) == plan


def test_another_origin_is_refused(refusal, root):
    assert "origin" in refusal(origin=root)


@pytest.mark.parametrize("secret", ["another-secret-text", None])
def test_another_secret_is_refused(refusal, secret):
    line = refusal(secret)
    assert "AWNING_CLUSTER_SECRET" in line
    assert SECRET not in line


def test_another_protocol_version_is_refused(refusal, valkey, origin):
    with Cluster(origin, f"{valkey.url}/1") as cluster:
        cluster.grow()[0].kill()
    valkey.call("-n", 1, "HSET", "{awning}:settings", "protocol", 9999)
    line = refusal(cluster=f"{valkey.url}/1")
    assert "9999" in line
    assert "version" in line


@pytest.mark.parametrize("login", ["", ":not-the-one@"])
def test_a_wrong_password_is_refused_and_not_shown(refusal, valkey, login):
    line = refusal(cluster=f"redis://{login}{valkey.address}")
    assert "password" in line.lower()
    assert "not-the-one" not in line


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"cluster": "http://127.0.0.1:1"}, "--cluster"),
        ({"cluster": "redis+sentinel://127.0.0.1:1"}, "--cluster"),
        ({"cluster_lease": "0"}, "--cluster-lease"),
        ({"cluster_ca": "no-such.pem"}, "no-such.pem"),
        ({"advertise": "no-port"}, "--advertise"),
        ({"listen": "0.0.0.0:0", "allow_anonymous": True}, "--advertise"),
        (
            {"secret": None, "env": {"AWNING_ACCESS_KEY": "a", "AWNING_SECRET_KEY": "long-secret"}},
            "AWNING_CLUSTER_SECRET",
        ),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_wrong_setting_is_named(refusal, flags, named):
    assert named in refusal(**flags)


def test_no_secret_shows_in_valkey_or_on_the_admin_port(member, valkey):
    keys = valkey.call("KEYS", "*").splitlines()
    assert "{awning}:settings" in keys
    assert all(key.startswith("{awning}:") for key in keys)
    assert SECRET not in valkey.call("HGETALL", "{awning}:settings")
    shown = str(member.status()) + member.metrics().text + member.log
    assert [text for text in (SECRET, PASSWORD, "p%40ss") if text in shown] == []


def test_each_database_is_a_cluster_of_its_own(member, valkey, root):
    assert_works(root, f"{valkey.url}/2")
    assert len(member.status()["peers"]) == 1


def test_valkey_over_tls_with_a_user_limited_to_awnings_keys(root, tmp_path, authority):
    issued = authority.issue(tmp_path / "certs")
    user = "user awning on >its-password ~{awning}:* +@all -@dangerous"
    with Valkey(tmp_path, user, tls=issued) as valkey:
        assert_works(root, f"rediss://awning:its-password@{valkey.address}", cluster_ca=issued.ca)


def test_valkey_in_cluster_mode(root, tmp_path):
    with sharded(tmp_path) as shards:
        slot = int(shards[0].call("CLUSTER", "KEYSLOT", "{awning}:"))
        other = shards[slot < 8192]
        assert_works(root, f"redis+cluster://{other.address}")
        assert other.call("DBSIZE") == "0"
