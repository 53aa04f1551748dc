"""What the dashboard says when something is wrong, in Chromium."""

import signal

import pytest
from playwright.sync_api import expect
from samples import frames, lay_out, numbered

from harness import Cut, Refuse, Stall
from harness.cluster import Cluster
from harness.disk import flip_bit, places, restart_cleanly, wait_for_disk
from harness.valkey import Valkey


@pytest.mark.parametrize("fault", [Refuse(403, "AccessDenied"), Refuse(500, "Oops"), Stall()])
def test_an_origin_that_refuses_or_hangs_is_shown(serve, faulty, minio, visit, fault):
    proxy, bucket = serve(faulty, origin_timeout="1s"), minio.bucket({"k": b"1"})
    page = visit(proxy)
    expect(page.locator("#trouble")).to_be_hidden()
    faulty.inject(fault, key="k")
    assert proxy.s3.get(bucket, "k").status >= 403
    expect(page.locator("#trouble")).to_contain_text(
        "the origin refused, failed or left unanswered"
    )


def test_a_bucket_whose_origin_is_down_is_named_until_it_answers(serve, faulty, minio, visit):
    bucket = minio.bucket({"k": b"1"})
    urls = [f"ailing={faulty.url}/{bucket}", f"well={minio.url}/{bucket}"]
    proxy = serve(minio, bucket=urls, admin_token="secret")
    page = visit(proxy)
    faulty.inject(Refuse(403, "AccessDenied"), key="k")
    assert [proxy.s3.get(name, "k").status for name in ("ailing", "well")] == [403, 200]
    named = page.locator("#trouble li").filter(has_text="the bucket")
    expect(named).to_have_text(["The origin of the bucket ailing failed its last request."])
    page.keyboard.type("secret\n")
    expect(named.locator(".quiet")).to_have_text(proxy.status()["buckets"][0]["error"])
    faulty.heal()
    proxy.s3.get("ailing", "k").ok()
    expect(named).to_have_count(0)


def test_a_failing_drive_is_shown(serve, root, tmp_path, visit):
    proxy = serve(root, disk_dir=tmp_path / "disk", disk="16MiB", ttl="forever", direct_reads=True)
    bucket = lay_out(root, ["k"])
    proxy.s3.get(bucket, "k").ok()
    wait_for_disk(proxy, 1)
    restart_cleanly(proxy)
    page = visit(proxy)
    expect(page.locator("#trouble")).to_be_hidden()
    [extent] = places(proxy, bucket, ["k"])[0]["extents"]
    flip_bit(extent["file"], extent["offset"])
    proxy.s3.get(bucket, "k").ok()
    expect(page.locator("#trouble")).to_contain_text("Errors of a drive, in the last minute: 1.")


def test_a_lost_lease_is_shown_once_with_its_cause_until_it_is_back(root, tmp_path, visit):
    with Valkey(tmp_path / "valkey") as valkey, Cluster(root, valkey.url) as cluster:
        [node] = cluster.grow(cluster_lease="1500ms")
        page = visit(node)
        valkey.stop()
        warning = page.locator("#trouble li").filter(has_text="This node has lost its lease")
        expect(warning).to_contain_text("no lease in the cluster: ")
        expect(page.get_by_text("checks every read with the origin")).to_have_count(1)
        valkey.start()
        expect(warning).to_have_count(0)


def test_an_origin_that_breaks_off_a_body_is_counted(serve, faulty, minio):
    proxy, bucket = serve(faulty), minio.bucket({"k": bytes(1000)})
    faulty.inject(Cut(10), key="k", times=1)
    proxy.s3.get(bucket, "k")
    assert proxy.metric("awning_origin_failures_total") == 1


def test_a_missing_key_is_no_failure_of_the_origin(serve, minio):
    proxy = serve(minio)
    assert proxy.s3.get(minio.bucket({"k": b"1"}), "missing").status == 404
    assert proxy.metric("awning_origin_failures_total") == 0


def test_failing_batch_items_are_shown_for_a_minute_without_a_token(serve, root, visit):
    proxy, bucket = serve(root, admin_token="secret"), lay_out(root, ["k"])
    page = visit(proxy)
    found = frames(proxy.post("/batch", {"bucket": bucket, "keys": ["k", "gone", "lost"]}))
    assert [frame.status for frame in found] == [200, 404, 404]
    expect(page.locator("#trouble")).to_contain_text("could not deliver, in the last minute: 2.")
    page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 62)
    expect(page.locator("#trouble")).to_be_hidden()


def test_a_restart_is_shown_with_what_it_dropped(serve, root, visit):
    proxy, bucket = serve(root), lay_out(root, keys := numbered(8))
    for key in keys:
        proxy.s3.get(bucket, key).ok()
    page = visit(proxy)
    proxy.restart()
    expect(page.locator("#trouble")).to_contain_text("Entries in memory went from 8 to 0.")


def test_a_frozen_proxy_is_not_shown_as_live(serve, root, visit):
    proxy = serve(root)
    page = visit(proxy)
    proxy.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#state")).to_have_text("Waiting")
    proxy.process.send_signal(signal.SIGCONT)
    expect(page.locator("#state")).to_have_text("Live")
