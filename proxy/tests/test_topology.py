"""`awning topology` and `awning run`, on sysfs trees that the tests lay out."""

import json
import os
import sys

import pytest

from harness import run_awning

GPU, NIC, NVME, BMC = (
    ("0x030200", "0x10de"),
    ("0x020700", "0x15b3"),
    ("0x010802", "0x144d"),
    ("0x030000", "0x1a03"),
)
SHOW_BINDING = (
    "import os; print(sorted(os.sched_getaffinity(0)), open('/proc/self/numa_maps').read())"
)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def add_node(root, number, cpus, kib):
    folder = root / f"sys/devices/system/node/node{number}"
    write(folder / "cpulist", cpus)
    write(folder / "meminfo", f"Node {number} MemTotal:  {kib} kB")


def add_device(root, route, kind, node, name=None):
    """`route` runs from the host bridge to the device's own address."""
    folder = root / "sys/devices" / route
    for file, text in [("class", kind[0]), ("vendor", kind[1]), ("numa_node", node)]:
        write(folder / file, text)
    if name:
        (folder / name).mkdir(parents=True)
    link = root / "sys/bus/pci/devices" / folder.name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(folder, link.parent))


@pytest.fixture
def one_socket(tmp_path):
    add_node(tmp_path, 0, "0-7", 1 << 20)
    add_device(tmp_path, "pci0000:00/0000:00:01.0/0000:01:00.0", GPU, -1)
    add_device(tmp_path, "pci0000:00/0000:00:02.0/0000:02:00.0", NVME, -1, "nvme/nvme0")
    add_device(tmp_path, "pci0000:00/0000:00:03.0/0000:03:00.0", BMC, -1)
    return tmp_path


@pytest.fixture
def two_sockets(tmp_path):
    """Nodes 0 and 8. Each has a switch with two switches below it, each with two GPUs."""
    for node, cpus, bus in [(0, "0-15,32-47", 1), (8, "16-31,48-63", 8)]:
        add_node(tmp_path, node, cpus, 512 << 20)
        top = f"pci0000:{bus}0/0000:{bus}0:01.0/0000:{bus}1:00.0"
        for side, switch in enumerate([3, 6]):
            below = f"{top}/0000:{bus}2:0{side}.0/0000:{bus}{switch}:00.0"
            for port in (1, 2):
                route = f"{below}/0000:{bus}{switch}:1{port}.0/0000:{bus}{switch + port}:00.0"
                add_device(tmp_path, route, GPU, node)
    add_device(tmp_path, "pci0000:10/0000:10:02.0/0000:1f:00.0", NIC, 0, "net/ib0")
    add_device(tmp_path, "pci0000:40/0000:40:01.0/0000:41:00.0", NVME, 0, "nvme/nvme0")
    add_device(tmp_path, "pci0000:c0/0000:c0:01.0/0000:c1:00.0", NVME, 8, "nvme/nvme1")
    (tmp_path / "sys/module/nvidia_fs").mkdir(parents=True)
    return tmp_path


def awning(*arguments, **variables):
    return run_awning(*arguments, env={"CUDA_VISIBLE_DEVICES": "0,1", "LOCAL_RANK": ""} | variables)


def topology(root):
    return json.loads(awning("topology", "--root", root, "--json").stdout)


def test_one_socket_has_no_warnings_and_a_management_chip_is_no_gpu(one_socket):
    machine = topology(one_socket)
    assert machine["nodes"] == [{"node": 0, "cpus": list(range(8)), "memory": 1 << 30}]
    assert [(it["name"], it["node"]) for it in machine["devices"]] == [
        ("GPU0", None),
        ("nvme0", None),
    ]
    assert machine["devices"][0]["paths"] == {"GPU0": "X", "nvme0": "PHB"}
    assert (machine["warnings"], machine["gpudirect_storage"]) == ([], False)


def test_two_sockets_show_every_kind_of_path_and_the_node_without_a_network_card(two_sockets):
    machine = topology(two_sockets)
    assert [it["node"] for it in machine["devices"] if it["kind"] == "gpu"] == [0] * 4 + [8] * 4
    paths = machine["devices"][0]["paths"]
    others = ["GPU1", "GPU2", "ib0", "nvme0", "GPU4", "nvme1"]
    assert [paths[name] for name in others] == ["PIX", "PXB", "PHB", "NODE", "SYS", "SYS"]
    assert machine["gpudirect_storage"]
    assert len(machine["warnings"]) == 2
    assert "Node 8 (GPU4, GPU5, GPU6, GPU7) has no network card" in machine["warnings"][0]
    assert "0-15,32-47" in awning("topology", "--root", two_sockets).stdout


def test_a_container_sees_only_the_gpus_whose_device_files_it_has(two_sockets):
    gpus = [it["address"] for it in topology(two_sockets)["devices"] if it["kind"] == "gpu"]
    for minor, address in enumerate(gpus):
        text = f"GPU UUID: \t GPU-{minor}abc\nDevice Minor: \t {minor}"
        write(two_sockets / "proc/driver/nvidia/gpus" / address / "information", text)
    for minor in (1, 6):
        write(two_sockets / f"dev/nvidia{minor}", "")
    seen = [it["address"] for it in topology(two_sockets)["devices"] if it["kind"] == "gpu"]
    assert seen == [gpus[1], gpus[6]]
    ran = awning(
        "run", "--root", two_sockets, "--gpu", 0, "--", "true", CUDA_VISIBLE_DEVICES="GPU-6a"
    )
    assert "node 8 has no CPU" in ran.stderr


def test_run_binds_cpus_and_memory_to_a_real_node():
    node = json.loads(awning("topology", "--json").stdout)["nodes"][0]
    ran = awning("run", "--node", node["node"], "--", sys.executable, "-c", SHOW_BINDING)
    assert ran.stdout.startswith(str(sorted(os.sched_getaffinity(0) & set(node["cpus"]))))
    # A container may refuse to bind memory, and must then be told so.
    assert (f" bind:{node['node']} " in ran.stdout) != ("only CPUs are bound" in ran.stderr)


def test_local_rank_counts_within_the_visible_gpus_and_the_exit_status_is_the_commands(two_sockets):
    command = ["run", "--root", two_sockets, "--", "sh", "-c", "exit 7"]
    far = awning(*command, CUDA_VISIBLE_DEVICES="0,5", LOCAL_RANK="1")
    near = awning(*command, CUDA_VISIBLE_DEVICES="5,0", LOCAL_RANK="1")
    assert (far.returncode, "node 8 " in far.stderr) == (7, True)
    assert (near.returncode, "node 8 " in near.stderr) == (7, False)


@pytest.mark.parametrize(
    ("choice", "listed"),
    [
        (["--gpu", 2], "0 (0000:84:00.0), 1 (0000:14:00.0)"),
        (["--node", 1], "0, 8"),
        ([], "LOCAL_RANK"),
    ],
)
def test_an_unknown_gpu_or_node_lists_those_that_exist(two_sockets, choice, listed):
    ran = awning(
        "run", "--root", two_sockets, *choice, "--", "echo", "ran", CUDA_VISIBLE_DEVICES="4,0"
    )
    assert (ran.returncode, ran.stdout, listed in ran.stderr) == (2, "", True)


def test_a_gpu_without_a_node_or_a_missing_sysfs_runs_unbound(one_socket):
    for root in (one_socket, one_socket / "nothing"):
        ran = awning("run", "--root", root, "--gpu", 0, "--", "echo", "ran")
        assert (ran.returncode, ran.stdout, "runs unbound" in ran.stderr) == (0, "ran\n", True)
    assert "no NUMA nodes" in awning("topology", "--root", one_socket / "nothing").stdout
