"""An emulated machine with two NUMA nodes, no disk and no network device."""

import re
import stat
import subprocess
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from harness import BINARY, clean_env

HERE = Path(__file__).parent
CPUS = {0: "0-1", 1: "2-3"}
NODE_MIB = 384
# These only bound a hang.
FETCH_SECONDS = 900
RUN_SECONDS = 900


def run_scenario(files: Mapping[str, bytes], folder: Path) -> dict[str, str]:
    """Boots with these extra files, runs `scenario`, and returns the files that it wrote."""
    parts = fetch()
    initramfs, console, results = folder / "initramfs", folder / "console", folder / "results"
    with initramfs.open("wb") as archive:
        archive.writelines(cpio({**system(parts), **files}))

    command = [parts / "usr/bin/qemu-system-x86_64", *machine(), "-kernel", parts / "vmlinuz"]
    command += ["-L", parts / "usr/share/qemu", "-L", parts / "usr/share/seabios"]
    command += ["-initrd", initramfs, "-serial", f"file:{console}", "-serial", f"file:{results}"]
    libraries = f"{parts}/usr/lib/x86_64-linux-gnu:{parts}/lib/x86_64-linux-gnu"
    env = clean_env({"LD_LIBRARY_PATH": libraries})
    try:
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, timeout=RUN_SECONDS, check=True)
        with tarfile.open(results) as tar:
            written = [member for member in tar if member.isfile()]
            return {Path(it.name).name: tar.extractfile(it).read().decode() for it in written}
    except (subprocess.TimeoutExpired, tarfile.ReadError) as error:
        log = console.read_text(errors="replace")
        raise RuntimeError(f"the guest did not finish:\n{log}") from error


def fetch() -> Path:
    """The folder that holds QEMU, the kernel and BusyBox. The first call downloads them."""
    output = subprocess.check_output([HERE / "fetch"], text=True, timeout=FETCH_SECONDS)
    return Path(output.strip())


def machine() -> list[str]:
    options = ["-nodefaults", "-no-user-config", "-display", "none", "-nic", "none", "-no-reboot"]
    options += ["-accel", "tcg,thread=single"]
    options += ["-cpu", "max", "-smp", "4,sockets=2,cores=2", "-m", f"{NODE_MIB * len(CPUS)}M"]
    for node, cpus in CPUS.items():
        options += ["-object", f"memory-backend-ram,id=memory{node},size={NODE_MIB}M"]
        options += ["-numa", f"node,nodeid={node},cpus={cpus},memdev=memory{node}"]
    kernel = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests"
    return [*options, "-append", kernel]


def system(parts: Path) -> dict[str, bytes]:
    linked = subprocess.check_output(["ldd", BINARY], text=True)
    sources = {path: Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    sources |= {"/bin/awning": BINARY, "/bin/busybox": parts / "busybox"}
    sources |= {"/init": HERE / "init", "/scenario": HERE / "scenario"}
    return {path: source.read_bytes() for path, source in sources.items()}


def cpio(files: Mapping[str, bytes]) -> Iterator[bytes]:
    """The kernel's "newc" archive of these files, their folders, and those that `init` needs."""
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
    folders |= {"/dev", "/mnt", "/out", "/proc", "/sys", "/tmp"}
    entries = [(path, stat.S_IFDIR, b"") for path in sorted(folders)]
    entries += [(path, stat.S_IFREG, data) for path, data in files.items()]
    for inode, (path, kind, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
        name = path.lstrip("/").encode() + b"\0"
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name), 0)
        for piece in (b"070701" + b"".join(b"%08x" % it for it in fields) + name, data):
            yield piece
            yield bytes(-len(piece) % 4)
