"""The dashboard that the binary serves, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from policy_modules import LATE_MEMORY, LRU, policy_of, upload_rogue
from samples import Job, lay_out, numbered, write

from harness import Client, wait_until
from harness.cluster import address, pooled

# Playwright itself turns off Chromium's background networking, updates and sync.
FLAGS = ["--disable-gpu", "--disable-quic"]
PATIENCE_MS = 60_000
MARKUP = "<img src=x onerror=alert(1)>&amp;\"'/?#%41"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "chromium is missing: run `.ci/setup`"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a proxy's dashboard. A script's error or a request to anywhere else fails the test."""
    context, troubles = browser.new_context(viewport={"width": 1280, "height": 900}), []
    context.set_default_timeout(PATIENCE_MS)

    def open_page(proxy):
        def check_request(request):
            if not request.url.startswith(f"{proxy.admin_url}/"):
                troubles.append(request.url)

        def check_message(message):
            if message.type == "error" and "Failed to load resource" not in message.text:
                troubles.append(message.text)

        page = context.new_page()
        page.on("request", check_request)
        page.on("console", check_message)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog.message))
        page.goto(proxy.admin_url)
        expect(page.locator("#state")).to_have_text("Live")
        return page

    yield open_page
    context.close()
    assert troubles == []


def headline(page, card):
    return page.locator(f"#{card} .headline strong")


def press(page, name):
    page.get_by_role("button", name=name).click()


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
            assert page.locator(f"#{card} path.{source}").evaluate("it => it.getBBox().height") > 0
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

    cells = ["resnet", bucket, "shade", "100", "2", "25.0%"]
    expect(page.locator("#job-rows td")).to_have_text(cells)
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


def test_the_policy_is_swapped_shadowed_uploaded_and_rolled_back(serve, root, visit):
    proxy = serve(root)
    page = visit(proxy)
    outcome, choice = page.locator("#outcome"), page.get_by_label("Change to")

    page.get_by_label("repeats").fill("-1")
    press(page, "Put in force")
    expect(outcome).to_have_text(re.compile("That failed: .*repeats"))
    assert policy_of(proxy)["generation"] == 1

    choice.select_option("carousel")
    page.get_by_label("fetch", exact=True).fill("0.5")
    press(page, "Put in force")
    expect(outcome).to_have_text("carousel is in force.")
    assert policy_of(proxy)["params"]["fetch"] == 0.5

    choice.select_option("lfu")
    press(page, "Run as shadow")
    expect(outcome).to_have_text("lfu runs as the shadow.")
    expect(page.locator("#shadow")).to_contain_text("carousel, in force")
    assert proxy.status()["shadow"]["name"] == "lfu"
    press(page, "Stop shadow")
    expect(outcome).to_have_text("The shadow has stopped.")
    assert proxy.status()["shadow"] is None

    choice.select_option(label="Upload a module…")
    for module, said in (b"text", "That failed: .*not WebAssembly"), (LRU, "lru is in force"):
        upload = {"name": "mine.wasm", "mimeType": "application/wasm", "buffer": module}
        page.get_by_label("Module file").set_input_files(upload)
        press(page, "Put in force")
        expect(outcome).to_have_text(re.compile(said))
    expect(headline(page, "active")).to_have_text("lru")

    press(page, "Roll back")
    expect(outcome).to_have_text("carousel is in force.")
    expect(page.get_by_label("fetch", exact=True)).to_have_value("0.5")


def test_a_policy_that_fails_is_shown_with_its_fault(serve, root, visit):
    proxy = serve(root, memory=LATE_MEMORY)
    upload_rogue(proxy, fault=1, late=True).ok()
    page = visit(proxy)
    expect(page.locator("#choice option:checked")).to_have_text("rogue (uploaded)")
    bucket = lay_out(root, keys := numbered(50), 40_000)
    for key in keys:
        proxy.s3.get(bucket, key).ok()
    expect(page.locator("#policy-state")).to_have_text("fallback")
    expect(page.locator("#active [role=alert]")).to_contain_text("rogue panics on purpose")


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
        expect(visit(here).locator("#saved .legend")).to_have_text("served 64 KiBfetched 32 KiB")
