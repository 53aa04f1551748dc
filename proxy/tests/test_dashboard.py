"""The dashboard that the binary serves, in Chromium."""

import re

import pytest
from browsing import has_height, headline, press
from playwright.sync_api import expect
from policy_modules import policy_of
from samples import Job, lay_out, numbered, write

from harness import Client, wait_until
from harness.cluster import address, pooled

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'/?#%41"


def tab_to(page, target):
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.evaluate("it => it === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {target}")


def test_the_page_needs_no_token_and_may_load_only_its_own_files(serve, root):
    client = Client(serve(root, admin_token="secret").admin_url)
    for path, kind in ("/", "html"), ("/dashboard.js", "javascript"), ("/dashboard.css", "css"):
        reply = client.request("GET", path).ok()
        assert reply.headers["content-type"].startswith(f"text/{kind}")
        assert "default-src 'self'" in reply.headers["content-security-policy"]
        assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]


def test_charts_follow_the_reads_and_survive_a_restart(serve, root, visit):
    keys = numbered(8)
    proxy, bucket = serve(root), lay_out(root, keys, 1024)
    page = visit(proxy)
    expect(headline(page, "saved")).to_have_text("0 B")
    for key in keys * 4:
        proxy.s3.get(bucket, key).ok()
    expect(page.locator("#saved .headline")).to_have_text("24 KiB 75.0% of all that was served")
    expect(page.locator("#saved .legend")).to_have_text("served 32 KiBfetched 8 KiB")
    for card in ("reads", "throughput"):
        for source in ("hit", "miss"):
            assert has_height(page, f"#{card} path.{source}")
    assert "M" in page.locator("#latency path.line").first.get_attribute("d")

    proxy.kill()
    expect(page.locator("#state")).to_have_text("Offline")
    expect(page.locator("#outage")).to_contain_text("does not answer")
    proxy.restart()
    expect(page.locator("#outage")).to_be_hidden()
    expect(headline(page, "saved")).to_have_text("0 B")
    expect(headline(page, "reads")).to_have_text("0/s")
    assert not re.search("NaN|Infinity|undefined", page.locator("main").inner_html())


def test_quantiles_are_those_of_the_reads_between_two_scrapes(serve, root, visit):
    def scrape(*counts):
        name, bounds = "awning_request_duration_seconds_bucket", ("0.001", "0.003", "+Inf")
        lines = (
            f'{name}{{op="{op}",le="{bound}"}} {count}\n'
            for op in ("GetObject", "Batch")
            for bound, count in zip(bounds, counts, strict=True)
        )
        return "".join(lines) + f'{name}{{op="PutObject",le="+Inf"}} {counts[1] * 1000}\n'

    script = """async (scrapes) => {
        const { parseCounters, quantile } = await import("./metrics.js");
        return [0.1, 0.5, 0.99].map((share) => quantile(share, ...scrapes.map(parseCounters)));
    }"""
    found = visit(serve(root)).evaluate(script, [scrape(500, 500, 500), scrape(520, 580, 600)])
    assert found == pytest.approx([0.0005, 0.002, 0.003])


def test_a_job_shows_its_progress_its_scores_and_its_hardest_samples(serve, root, visit):
    proxy, bucket = serve(root), lay_out(root, numbered(100))
    page = visit(proxy)
    expect(page.locator("#no-jobs")).to_be_visible()
    job = Job(proxy.s3, bucket, job="resnet")
    job.plan(2, ids=list(range(25)) * 4)
    job.report(list(range(40)), [number / 10 for number in range(40)])

    cells = ["resnet", "idle", "shade", "2", "25.0%", "75.0%", "\N{EN DASH}", "0 B", "0 µs"]
    expect(page.locator("#job-rows td")).to_have_text(cells)
    expect(page.locator("#job-list")).to_contain_text("whether or not they were read")
    expect(page.locator("#job-facts")).to_contain_text(f"100 samples in {bucket}")
    expect(page.locator("#hardest-rows .key")).to_have_text(job.keys[39:19:-1])
    expect(page.locator("#hardest-rows tr").first).to_contain_text("3.900")
    bins = page.locator("#histogram li").evaluate_all("all => all.map(it => it.ariaLabel)")
    counts = [int(label.partition(": ")[2]) for label in bins]
    assert counts == proxy.admin("GET", "/jobs/resnet").json()["histogram"]
    assert (len(counts), sum(counts)) == (20, 40)

    proxy.admin("DELETE", "/jobs/resnet").ok()
    expect(page.locator("#no-jobs")).to_be_visible()
    expect(page.locator("#job")).to_be_hidden()


def test_keys_and_job_names_stay_text_and_fit_a_phone(serve, root, visit):
    keys = ["<b>bold", "gnp.\u202etxt\n", "long" * 60]
    proxy = serve(root)
    job = Job(proxy.s3, write(root, "data", dict.fromkeys(keys, b"x")), job=MARKUP, keys=keys)
    job.report([0, 1, 2], [3, 2, 1])
    page = visit(proxy)
    expect(page.locator("#job-rows label")).to_have_text(MARKUP)
    shown = [keys[0], r"gnp.\u{202e}txt\u{a}", keys[2]]
    expect(page.locator("#hardest-rows .key")).to_have_text(shown)
    assert page.locator("main img, main b").count() == 0
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    edges = "all => all.map(it => it.getBoundingClientRect().right)"
    assert max(page.locator("#job-rows td").evaluate_all(edges)) <= 360


def test_a_job_named_like_a_parent_folder_has_details(serve, root, visit):
    proxy = serve(root)
    Job(proxy.s3, lay_out(root, numbered(2)), job="..").report([1], [1])
    expect(visit(proxy).locator("#hardest-rows .key")).to_have_text("train/000001")


def test_a_jobs_reads_and_savings_are_charted_and_its_scores_downloaded(serve, root, visit):
    proxy = serve(root, admin_token="secret")
    job = Job(proxy.s3, lay_out(root, numbered(32), 1024), job="resnet")
    page = visit(proxy)
    page.keyboard.type("secret\n")
    expect(headline(page, "job-saved")).to_have_text("0 B")
    for _ in range(3):
        job.step(list(range(32)), 1024)
    expect(page.locator("#job-saved .headline")).to_have_text("64 KiB of 96 KiB served")
    expect(page.locator("#job-rows [data-field=cached]")).to_have_text("66.7%")
    for source in ("hit", "miss"):
        assert has_height(page, f"#job-reads path.{source}")
    expect(page.locator("#job-reads .headline")).to_contain_text("0/s no reads")
    with page.expect_download() as download:
        press(page, "Download all")
    assert download.value.suggested_filename == "resnet-scores.csv"
    assert download.value.path().read_text() == proxy.cli("job", "scores", "resnet").stdout


def test_a_proxy_that_has_served_nothing_says_how_to_reach_it(serve, root, visit):
    proxy, bucket = serve(root), lay_out(root, ["k"])
    welcome = visit(proxy).locator("#welcome")
    expect(welcome.locator("dd")).to_have_text([proxy.url, str(root.resolve())])
    expect(welcome.locator("code")).to_have_text(f"aws --endpoint-url {proxy.url} s3 ls")
    proxy.s3.get(bucket, "k").ok()
    expect(welcome).to_be_hidden()


@pytest.mark.parametrize("has_default", [True, False])
def test_the_welcome_lists_every_origin_as_text_that_fits_a_phone(
    serve, root, tmp_path, visit, has_default
):
    folders = {"long" * 15: tmp_path / ("far" * 60), "odd": tmp_path / "<b>&amp;"}
    for folder in folders.values():
        folder.mkdir()
    flags = [f"{name}={folder}" for name, folder in folders.items()]
    proxy = serve(root if has_default else None, bucket=flags, cwd=tmp_path)
    rows = {"S3 endpoint": proxy.url}
    rows |= {f"Bucket {name}": str(folder.resolve()) for name, folder in folders.items()}
    if has_default:
        rows["Other buckets"] = str(root.resolve())
    page = visit(proxy)
    expect(page.locator("#welcome dt")).to_have_text(list(rows))
    expect(page.locator("#welcome dd")).to_have_text(list(rows.values()))
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_prefetched_reads_stay_in_the_chart_after_a_restart(serve, root, visit):
    proxy = serve(root)
    page = visit(proxy)
    Job(proxy.s3, lay_out(root, numbered(256))).train(0)
    expect(page.locator("#reads path.prefetched")).to_be_attached()
    proxy.restart()
    expect(page.locator("#trouble")).to_contain_text("the proxy had restarted")
    assert has_height(page, "#reads path.prefetched")


def test_unlocking_shows_that_it_is_at_work(serve, root, visit):
    page, held = visit(serve(root, admin_token="secret")), []
    page.keyboard.type("wrong\n")
    expect(page.locator("#refusal")).to_be_visible()
    page.route("**/status", lambda route: held.append(route))
    with page.expect_request("**/status"):
        page.keyboard.type("secret\n")
    expect(page.locator("#checking")).to_have_text("Checking the token…")
    expect(page.locator("#refusal")).to_be_hidden()
    held[0].continue_()
    expect(page.locator("#sign-in")).to_be_hidden()


def test_a_token_that_no_header_can_carry_is_refused_by_the_form(serve, root, visit):
    page = visit(serve(root, admin_token="secret"))
    page.get_by_label("Admin token").fill("sésame€")
    press(page, "Unlock")
    expect(page.locator("#token:invalid")).to_have_value("sésame€")
    assert page.evaluate("sessionStorage.length") == 0


def test_the_keyboard_alone_signs_in_and_works_everything(serve, root, visit):
    proxy, bucket = serve(root, admin_token="the-token"), lay_out(root, numbered(4))
    for name, hardest in ("second", 2), ("first", 1):
        Job(proxy.s3, bucket, job=name).report([hardest], [1])
    page = visit(proxy)
    keys, top_key = page.keyboard, page.locator("#hardest-rows .key")
    expect(page.get_by_label("Admin token")).to_be_focused()
    expect(page.locator("#guarded")).to_be_hidden()
    keys.type("wrong\n")
    expect(page.locator("#refusal")).to_have_text("The proxy refused that token.")
    keys.type("the-token\n")
    expect(page.locator("#sign-in")).to_be_hidden()

    tab_to(page, page.locator("#reads .plot"))
    keys.press("Home")
    expect(page.locator("#reads .headline")).to_contain_text("At ")
    tab_to(page, page.locator("#job-rows :checked"))
    was_first = page.get_by_label("first", exact=True).is_checked()
    keys.press("ArrowDown")
    expect(top_key).to_have_text("train/000002" if was_first else "train/000001")
    Job(proxy.s3, bucket, job="added")
    expect(page.locator("#job-rows tr")).to_have_count(3)
    expect(page.locator("#job-rows :checked")).to_be_focused()

    tab_to(page, page.get_by_label("Change to"))
    keys.type("lru")
    tab_to(page, page.get_by_role("button", name="Put in force"))
    keys.press("Enter")
    expect(page.locator("#outcome")).to_have_text("lru is in force.")
    assert policy_of(proxy)["name"] == "lru"

    page.reload()
    expect(headline(page, "active")).to_have_text("lru")
    assert "the-token" not in page.url + page.evaluate("JSON.stringify(localStorage)")
    tab_to(page, page.get_by_role("button", name="Forget token"))
    keys.press("Enter")
    expect(page.locator("#sign-in")).to_be_visible()


def test_pause_holds_the_figures_still(serve, root, visit):
    proxy = serve(root)
    page = visit(proxy)
    press(page, "Pause")
    expect(page.locator("#state")).to_have_text("Paused")
    proxy.set_policy("lru")
    for _ in range(2):
        page.wait_for_event("request")
    expect(headline(page, "active")).to_have_text("shade")
    press(page, "Resume")
    expect(headline(page, "active")).to_have_text("lru")


def test_the_theme_follows_the_system_unless_one_is_chosen(serve, root, visit):
    def is_dark():
        color = page.locator("#reads").evaluate("it => getComputedStyle(it).backgroundColor")
        return max(map(int, re.findall(r"\d+", color))) < 128

    page = visit(serve(root))
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.get_by_label("Theme")).to_have_value("light")
    assert not is_dark()


def test_each_partition_and_drive_shows_what_it_holds(serve, root, tmp_path, visit):
    drives = [tmp_path / "one", tmp_path / "two"]
    proxy = serve(root, memory="8MiB", partitions=2, disk_dir=drives, disk="32MiB")
    proxy.s3.get(lay_out(root, ["k"]), "k").ok()
    wait_until(lambda: proxy.metric("awning_cache_objects", tier="disk") == 1, "the disk write")
    page = visit(proxy)
    stores = page.locator("#stores li")
    expect(stores).to_contain_text(["partition 0", "partition 1", *map(str, drives)])
    expect(stores).to_contain_text(["of 4 MiB", "of 4 MiB", "of 16 MiB", "of 16 MiB"])
    expect(stores.filter(has_text="1 entry")).to_have_count(2)
    expect(page.locator("#cluster")).to_be_hidden()


def test_a_cluster_shows_its_nodes(root, tmp_path, visit):
    with pooled(root, tmp_path, 2) as cluster:
        here, other = cluster.nodes
        rows = visit(here).locator("#node-rows tr")
        expect(rows.filter(has_text=address(here))).to_contain_text("this node")
        expect(rows.filter(has_text=address(other)).locator(".badge")).to_have_text("reachable")
        expect(rows).to_contain_text(["50.0%", "50.0%"])
        other.stop()
        expect(rows).to_have_count(1)


def test_a_miss_that_a_peer_fetched_saves_no_bytes(root, tmp_path, visit):
    keys = numbered(32)
    bucket = lay_out(root, keys, 1024)
    with pooled(root, tmp_path, 2) as cluster:
        here, other = cluster.nodes
        for key in keys * 2:
            here.s3.get(bucket, key).ok()
        assert other.fetches() > 0
        page = visit(here)
        expect(page.locator("#saved .legend")).to_have_text("served 64 KiBfetched 32 KiB")
        other.stop()
        expect(page.locator("#trouble")).to_contain_text("the cluster went from 2 nodes to 1")
        expect(page.locator("#saved .legend")).to_have_text("served 64 KiBfetched 32 KiB")
        assert page.locator("#throughput .headline .quiet").inner_text() == "0 B/s from the origin"


def test_a_jobs_first_reads_save_no_bytes_whichever_node_fetches_them(root, tmp_path, visit):
    bucket = lay_out(root, numbered(32), 1024)
    with pooled(root, tmp_path, 2) as cluster:
        here, other = cluster.nodes
        job = Job(here.s3, bucket)
        for _ in range(2):
            job.read(list(range(32)))
        assert other.fetches() > 0
        expect(visit(here).locator("#job-saved .headline")).to_have_text("32 KiB of 64 KiB served")
