"""What the heartbeats of a large cluster cost a real Valkey.

Start it with `proxy/benches/run valkey_load`. No proxy runs: valkey-benchmark has a connection for
each node, and sends the script that real nodes send.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

from harness import REPOSITORY
from harness.usage import cpu_seconds
from harness.valkey import Valkey, program

SCRIPTS = REPOSITORY / "proxy/crates/cluster/src/scripts"
MEMBER = {
    "id": "0" * 29,
    "address": "10.0.0.100:8640",
    "host": "node-0000",
    "is_tls": True,
    "capacity": 1 << 40,
    "partitions": [0, 1],
    "lease": {"secs": 5, "nanos": 0},
    "protocol": 2,
    "declares": True,
}
# As many as a node has that has cached a few datasets and checkpoints.
INTERESTS = "".join(f"{code:08x}" for code in range(32))
AN_HOUR = 3_600_000


def sent_bytes(valkey: Valkey) -> int:
    return int(re.findall(r"total_net_output_bytes:(\d+)", valkey.call("INFO", "stats"))[0])


def beat(valkey: Valkey, nodes: int, rounds: int, roster_seen: str) -> str:
    """Sends so many heartbeats from each node, and says what one from each costs."""
    source = (SCRIPTS / "prelude.lua").read_text() + (SCRIPTS / "beat.lua").read_text()
    script = valkey.call("SCRIPT", "LOAD", source)
    member = json.dumps(MEMBER, separators=(",", ":"))
    settings = [2, "origin", "secret", "token"]
    call = ["EVALSHA", script, 1, "{awning}:", "__rand_int__", member, AN_HOUR, *settings]
    load = ["-p", valkey.port, "-c", nodes, "-r", nodes, "--sequential", "-n", nodes * rounds]
    command = [program("valkey-benchmark"), "-h", valkey.host, *load, *call, roster_seen, "", 0, ""]
    command += [1, 1, INTERESTS]
    sent, cpu = sent_bytes(valkey), cpu_seconds(valkey.process.pid)
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    cpu, sent = cpu_seconds(valkey.process.pid) - cpu, sent_bytes(valkey) - sent
    if valkey.call("ZCARD", "{awning}:leases") != str(nodes):
        raise SystemExit("not every node has a lease: have the script's arguments changed?")
    return f"{1000 * cpu / rounds:,.0f} ms of CPU, {sent / rounds / 1e6:.1f} MB sent"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    nodes = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as scratch, Valkey(Path(scratch)) as valkey:
        beat(valkey, nodes, 1, "token")
        print(f"A heartbeat from each of {nodes:,} nodes: {beat(valkey, nodes, 30, 'token')}")
        print(f"The same after a join or a leave: {beat(valkey, nodes, 3, 'an older one')}")


if __name__ == "__main__":
    main()
