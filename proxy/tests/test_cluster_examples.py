"""`examples/cluster`: the script runs, and the manifests fit Kubernetes' schemas and the proxy."""

import os
import re
import subprocess

import kubernetes_validate
import pytest
import yaml
from samples import body_of, lay_out

from harness import BINARY, REPOSITORY, Client, Keys, Proxy, clean_env, free_port, wait_until
from harness.cluster import SECRET, reachable
from harness.proxy import BANNER
from harness.valkey import Valkey

EXAMPLE = REPOSITORY / "examples/cluster"
RESOURCES = {
    (resource["kind"], resource["metadata"]["name"]): resource
    for path in sorted(EXAMPLE.glob("kubernetes/*.yaml"))
    for resource in yaml.safe_load_all(path.read_text())
}


def test_the_script_starts_three_pooled_nodes_and_stops_them(root):
    bucket = lay_out(root, ["a"])
    env = {"AWNING_BIN": str(BINARY), "FIRST_PORT": "0", "VALKEY_PORT": str(free_port())}
    command = [EXAMPLE / "run", "--origin", root]
    with subprocess.Popen(command, env=clean_env(env), stdout=subprocess.PIPE, text=True) as run:
        try:
            lines = [run.stdout.readline() for _ in range(3)]
            nodes = [Client(BANNER.search(line)[1]) for line in lines]
            wait_until(
                lambda: (
                    sorted(it.get(bucket, "a").source for it in nodes) == ["hit", "peer", "peer"]
                )
            )
            assert {node.get(bucket, "a").body for node in nodes} == {body_of("a")}
        finally:
            run.terminate()
    assert run.returncode == 0
    for line in lines:
        with pytest.raises(ProcessLookupError):
            os.kill(int(re.search(r"process (\d+)", line)[1]), 0)


@pytest.mark.parametrize("version", ["1.26", "1.34"])
def test_the_manifests_fit_the_schemas(version):
    for resource in RESOURCES.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version
    misspelt = RESOURCES["Service", "awning"] | {"spec": {"internalTraficPolicy": "Local"}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


@pytest.mark.parametrize(
    ("kind", "name"), [("DaemonSet", "awning"), ("Deployment", "awning-valkey")]
)
def test_each_service_leads_to_its_pods_ports(kind, name):
    service, workload = RESOURCES["Service", name]["spec"], RESOURCES[kind, name]["spec"]
    labels = workload["template"]["metadata"]["labels"]
    assert service["selector"] == workload["selector"]["matchLabels"] == labels
    (container,) = workload["template"]["spec"]["containers"]
    offered = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert {port["targetPort"]: port["port"] for port in service["ports"]} == offered
    assert (service.get("internalTrafficPolicy") == "Local") == (kind == "DaemonSet")


def test_the_daemonset_runs_under_a_service_account_that_the_manifests_make():
    pod = RESOURCES["DaemonSet", "awning"]["spec"]["template"]["spec"]
    assert ("ServiceAccount", pod["serviceAccountName"]) in RESOURCES


def test_a_node_with_the_daemonsets_settings_joins(root, tmp_path):
    (container,) = RESOURCES["DaemonSet", "awning"]["spec"]["template"]["spec"]["containers"]
    listen = f"127.0.0.1:{free_port()}"
    with Valkey(tmp_path, password="its-password") as valkey:
        stand_ins = {
            "$(POD_IP):8640": listen,
            "$(VALKEY_PASSWORD)": valkey.password,
            "awning-valkey:6379": valkey.address,
            "s3://": str(root),
        }
        env = {it["name"]: it["value"] for it in container["env"] if "value" in it}
        for text, stand_in in stand_ins.items():
            (name,) = (name for name in env if text in env[name])
            env[name] = env[name].replace(text, stand_in)
        env["AWNING_CLUSTER_SECRET"] = SECRET
        secrets = {"keys": Keys("trainer", "a-long-secret"), "admin_token": "a-long-token"}
        with Proxy(None, env=env, listen=listen, memory=None, **secrets) as node:
            assert wait_until(lambda: reachable(node), "the node to join") == {listen}
            assert node.status()["peers"][0]["capacity"] == 16 << 30
            for probe in ("readinessProbe", "livenessProbe"):
                Client(node.admin_url).request("GET", container[probe]["httpGet"]["path"]).ok()
