"""Finds, builds or downloads the programs that the comparison runs."""

import os
import shutil
import subprocess
import sys
import tempfile
from getpass import getuser
from pathlib import Path

from harness import REPOSITORY

HERE = Path(__file__).parent
VARNISH_PACKAGES = ["varnish", "libvarnishapi3", "libjemalloc2"]


def installed(name: str) -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return path or sys.exit(f"{name} is missing: as root, run apt-get install nginx-light wrk gcc")


def compiled(name: str, folder: Path) -> Path:
    """Builds `name.c` into the folder, unless it is there."""
    if not (folder / name).exists():
        source = HERE / f"{name}.c"
        subprocess.run([installed("cc"), "-O2", "-o", folder / name, source], check=True)
    return folder / name


def plain_hyper() -> Path:
    command = ["cargo", "build", "--quiet", "--release", "--locked", "--example", "plain_hyper"]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return (
        REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release/examples/plain_hyper"
    )


def varnishd() -> list[str]:
    """The command for Varnish. It is unpacked, since installing it would start a service."""
    if found := shutil.which("varnishd") or shutil.which("varnishd", path="/usr/sbin"):
        return [found]
    folder = Path(os.environ["AWNING_DEV"]) / "varnish"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            download = [
                "apt-get",
                "-qq",
                "-o",
                f"APT::Sandbox::User={getuser()}",
                "download",
                *VARNISH_PACKAGES,
            ]
            if subprocess.run(download, cwd=scratch, check=False).returncode:
                sys.exit("cannot download Varnish: run apt-get update, or install it yourself")
            for package in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg", "-x", package, "root"], cwd=scratch, check=True)
            Path(scratch, "root").rename(folder)
    libraries = ":".join(map(str, folder.glob("usr/lib/*-linux-gnu")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", str(folder / "usr/sbin/varnishd")]
