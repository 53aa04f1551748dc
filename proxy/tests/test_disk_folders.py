"""A folder that is not this proxy's to use is refused by name, and left as it was."""

import json

import pytest
from samples import Job, lay_out, numbered

from harness import run_awning
from harness.disk import restart_cleanly, snapshot
from harness.proxy import DEFAULT_FLAGS, command_line


@pytest.fixture(params=["disk", "state"])
def kind(request):
    return request.param


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kept"


@pytest.fixture
def flags(kind, folder):
    return {"disk_dir": folder, "disk": "4MiB"} if kind == "disk" else {"state_dir": folder}


@pytest.fixture
def owner(serve, root, flags):
    """A running proxy that has left something in the folder, and has nothing more to write."""
    proxy = serve(root, **flags)
    Job(proxy.s3, lay_out(root, numbered(5))).read([0, 1])
    restart_cleanly(proxy)
    return proxy


def refusal(origin, flags):
    done = run_awning("serve", *command_line({**DEFAULT_FLAGS, "origin": origin, **flags}))
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1), done.stderr
    return done.returncode, done.stderr


def refusal_of(folder, origin, flags):
    before = snapshot(folder)
    status, line = refusal(origin, flags)
    assert (status, str(folder) in line, snapshot(folder) == before) == (1, True, True), line
    return line


def test_a_folder_in_use_is_refused(owner, root, folder, flags):
    assert "in use" in refusal_of(folder, root, flags)


def test_a_folder_from_another_origin_is_refused(owner, root, tmp_path, folder, flags):
    owner.stop()
    (other := tmp_path / "other").mkdir()
    assert str(root) in refusal_of(folder, other, flags)


def test_a_folder_in_a_newer_format_is_refused(owner, root, kind, folder, flags):
    owner.stop()
    marker = folder / f"awning-{kind}.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"version": 2}))
    assert "newer" in refusal_of(folder, root, flags)


def test_the_same_origin_by_another_path_is_accepted(owner, root, tmp_path, kind):
    (link := tmp_path / "link").symlink_to(root)
    restart_cleanly(owner, origin=f"{link}/")
    status = owner.status()
    assert status["jobs"] if kind == "state" else status["drives"][0]["objects"] == 2


def test_state_and_disk_may_share_a_folder(serve, root, folder):
    proxy = serve(root, state_dir=folder, disk_dir=folder, disk="4MiB")
    job = Job(proxy.s3, lay_out(root, numbered(5)))
    before = job.read([0, 1])
    restart_cleanly(proxy)
    assert (job.read([0, 1]), proxy.fetches()) == (before, 0)


def test_a_folder_with_somebody_elses_files_is_refused(root, kind, folder, flags):
    name = "index" if kind == "disk" else "logs/policy"
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text("mine")
    assert name in refusal_of(folder, root, flags)


def test_a_file_in_place_of_the_folder_is_refused(root, folder, flags):
    folder.write_text("mine")
    refusal_of(folder, root, flags)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"disk": "1GiB"}, "--disk-dir"),
        ({"disk_dir": "FOLDER"}, "--disk"),
        ({"disk_dir": "FOLDER", "disk": "1KiB"}, "--disk"),
        ({"direct_reads": True}, "--disk-dir"),
        ({"disk_dir": "FOLDER", "disk": "4MiB", "disk_write_rate": "0"}, "--disk-write-rate"),
    ],
    ids=str,
)
def test_disk_flags_that_cannot_work_are_named(root, folder, given, named):
    status, line = refusal(root, {k: folder if v == "FOLDER" else v for k, v in given.items()})
    assert (status in (1, 2), named in line) == (True, True), line
