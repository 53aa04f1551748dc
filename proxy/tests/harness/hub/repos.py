"""Repositories, their commits, and the files in them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from harness.hub.errors import error

LFS_SIZE = 10 << 20
LFS_SUFFIXES = (".arrow", ".bin", ".gz", ".npy", ".parquet", ".safetensors", ".tar", ".zip", ".zst")

Entry = dict[str, Any]


def git_oid(kind: str, data: bytes) -> str:
    return hashlib.sha1(f"{kind} {len(data)}\0".encode() + data).hexdigest()


def is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


class File:
    """Git holds only a pointer to an LFS file, so `oid` is then that of the pointer."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self.lfs: Entry | None = None
        blob = data
        # Git LFS leaves empty files in Git.
        if data and (len(data) >= LFS_SIZE or path.endswith(LFS_SUFFIXES) or not is_text(data)):
            sha256 = hashlib.sha256(data).hexdigest()
            version = "version https://git-lfs.github.com/spec/v1"
            blob = f"{version}\noid sha256:{sha256}\nsize {len(data)}\n".encode()
            self.lfs = {"oid": sha256, "size": len(data), "pointerSize": len(blob)}
        self.oid = git_oid("blob", blob)

    def entry(self) -> Entry:
        lfs = {"lfs": self.lfs} if self.lfs else {}
        return {"type": "file", "oid": self.oid, "size": len(self.data), **lfs, "path": self.path}


class Commit:
    """`entries` is in the Hub's order: every directory, and then every file."""

    def __init__(self, contents: Mapping[str, bytes], seed: str) -> None:
        self.files = {path: File(path, contents[path]) for path in sorted(contents)}
        self.time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
        below: dict[str, list[str]] = {".": []}
        for path, file in self.files.items():
            for parent in PurePosixPath(path).parents:
                below.setdefault(str(parent), []).append(f"{path} {file.oid}")
        self.sha = git_oid("commit", f"{seed} {below.pop('.')}".encode())
        self.entries: dict[str, Entry] = {}
        for path in sorted(below):
            oid = git_oid("tree", str(below[path]).encode())
            self.entries[path] = {"type": "directory", "oid": oid, "size": 0, "path": path}
        self.entries |= {path: file.entry() for path, file in self.files.items()}

    def file(self, path: str) -> File:
        if path not in self.files:
            raise error(404, "EntryNotFound", "Entry not found", self.sha)
        return self.files[path]

    def tree(self, folder: str, recursive: bool) -> list[Entry]:
        if folder and (folder not in self.entries or folder in self.files):
            raise error(404, "EntryNotFound", f'{folder} does not exist on "{self.sha}"')
        prefix = f"{folder}/" if folder else ""
        return [
            entry
            for path, entry in self.entries.items()
            if path.startswith(prefix) and (recursive or "/" not in path[len(prefix) :])
        ]


@dataclass
class Repo:
    kind: str
    name: str
    commits: dict[str, Commit] = field(default_factory=dict)
    branches: dict[str, Commit] = field(default_factory=dict)

    def commit(self, contents: Mapping[str, bytes], branch: str) -> Commit:
        commit = Commit(contents, f"{self.kind} {self.name} {len(self.commits)}")
        self.commits[commit.sha] = commit
        self.branches[branch] = commit
        return commit

    def at(self, revision: str) -> Commit:
        commit = self.branches.get(revision) or self.commits.get(revision)
        if commit is None:
            raise error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        return commit
