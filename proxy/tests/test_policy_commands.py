"""`awning policy`: what each command does, prints and refuses."""

import hashlib
import json

import pytest
from policy_modules import BUILT_INS, LRU, policy_of

from harness import REPOSITORY, run_awning


def printed(run):
    assert run.returncode == 0, run.stderr
    return run.stdout


def refusal(run, status=1):
    assert (run.returncode, run.stdout) == (status, "")
    (line,) = run.stderr.splitlines()
    return line


@pytest.mark.parametrize("name", BUILT_INS)
def test_check_passes_a_built_in_and_gives_its_costs(name):
    report = json.loads(printed(run_awning("policy", "check", name, "--json")))
    module = (REPOSITORY / f"policies/built/{name}.wasm").read_bytes()
    assert (report["name"], report["sha256"]) == (name, hashlib.sha256(module).hexdigest())
    assert 0.2 < report["eviction"]["hit_ratio"] < 0.6
    assert (report["sampling"] is not None) == (name in ("shade", "auto", "carousel", "stream"))
    for half in filter(None, (report["eviction"], report["sampling"])):
        assert all(figure > 0 for figure in half.values())


def test_check_says_what_stands_in_for_a_missing_half():
    lines = printed(run_awning("policy", "check", "s3fifo")).splitlines()
    assert lines[0].startswith("s3fifo passes.")
    assert "ns a read" in lines[-2]
    assert lines[-1] == "Sampling: none, so epochs are shuffled uniformly"


def test_a_wrong_name_or_path_says_what_to_give(serve, root):
    proxy, names = serve(root), ", ".join(BUILT_INS)
    assert names in refusal(run_awning("policy", "check", "lur"), status=2)
    assert names in refusal(proxy.cli("policy", "set", "lur"))
    for path, why in [(root / "absent.wasm", "No such file"), (root, "it is a folder")]:
        assert why in refusal(run_awning("policy", "check", path))
        assert why in refusal(proxy.cli("policy", "set", path))
    assert "required" in refusal(proxy.cli("policy", "set"), status=2)


def test_list_gives_each_built_in_with_its_defaults(serve, root):
    proxy = serve(root)
    rows = printed(proxy.cli("policy", "list")).splitlines()[1:]
    assert [row.split()[0] for row in rows] == BUILT_INS
    assert "repeats=2" in rows[0]
    assert "max_repeats=4" in rows[1]
    assert "fetch=0.25" in rows[2]
    listed = json.loads(printed(proxy.cli("policy", "list", "--json")))
    assert [policy["name"] for policy in listed] == BUILT_INS
    assert all(parameter["help"] for policy in listed for parameter in policy["parameters"])


def test_set_show_and_rollback_walk_through_the_policies(serve, root, tmp_path):
    proxy = serve(root, admin_token="admin-token")
    (tmp_path / "my policy.wasm").write_bytes(LRU)
    assert "generation 2" in printed(proxy.cli("policy", "set", tmp_path / "my policy.wasm"))
    shown = json.loads(printed(proxy.cli("policy", "show", "--json")))
    assert (shown["name"], shown["sha256"]) == ("lru", hashlib.sha256(LRU).hexdigest())
    assert proxy.metric("awning_policy_info", name="lru", sha256=shown["sha256"]) == 1

    printed(proxy.cli("policy", "set", "shade", "--param", "repeats=4"))
    text = printed(proxy.cli("policy", "show"))
    assert text.startswith("Policy: shade (repeats=4), active, generation 3\n")
    assert "repeats: How often each cached draw is read" in text

    assert printed(proxy.cli("policy", "rollback")).startswith("Policy: lru, active")
    assert printed(proxy.cli("policy", "rollback")).startswith("Policy: shade (repeats=2), active")
    assert "no earlier policy" in refusal(proxy.cli("policy", "rollback"))
    assert proxy.metric("awning_policy_swaps_total") == 4


def test_a_rollback_reaches_eight_policies_back(serve, root):
    proxy = serve(root, policy_param=["repeats=1"])
    for repeats in range(2, 11):
        proxy.set_policy("shade", repeats=repeats)
    for _ in range(8):
        proxy.admin("POST", "/policy/rollback").ok()
    assert proxy.admin("POST", "/policy/rollback").error == (409, "NoEarlierPolicy")
    assert policy_of(proxy)["params"] == {"repeats": 2}


@pytest.mark.parametrize(
    ("folder", "name"),
    [("my_lru", "my_lru"), ("2nd try", "nd-try"), ("policy", "my-policy"), ("缓存", "my")],
)
def test_new_names_the_policy_after_its_folder(tmp_path, folder, name):
    assert f"Made the policy {name}." in printed(run_awning("policy", "new", folder, cwd=tmp_path))
    assert f'name = "{name}"' in (tmp_path / folder / "Cargo.toml").read_text()
    source = (tmp_path / folder / "src/lib.rs").read_text()
    assert f'name: "{name}"' in source
    assert "unsafe" not in source


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "Cargo.toml").write_text("mine")
    for path in (tmp_path, tmp_path / "Cargo.toml"):
        assert "is not empty" in refusal(run_awning("policy", "new", path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_build_outside_a_crate_points_to_new(tmp_path):
    assert "awning policy new" in refusal(run_awning("policy", "build", cwd=tmp_path))
