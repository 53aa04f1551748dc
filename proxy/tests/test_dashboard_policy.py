"""The dashboard's policy card, in Chromium."""

import re
import time

from browsing import headline, press
from playwright.sync_api import expect
from policy_modules import LATE_MEMORY, LRU, policy_of, upload_rogue
from samples import lay_out, numbered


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
    expect(page.locator("#shadow")).to_contain_text("runs no sampler and models memory alone")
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


def test_the_counts_restart_when_the_shadow_is_put_in_force(serve, root, visit):
    proxy, bucket = serve(root, policy="lru"), lay_out(root, keys := numbered(20))
    proxy.admin("PUT", "/policy/shadow", {"name": "lfu"}).ok()
    page = visit(proxy)
    shadow, ratio = page.locator("#shadow"), page.locator("[data-field=activePercent]")
    for key in keys:
        proxy.s3.get(bucket, key).ok()
    expect(shadow).to_contain_text("on 20 reads")
    expect(ratio).to_have_text("0.0%")
    page.get_by_label("Change to").select_option("lfu")
    press(page, "Put in force")
    expect(shadow).to_contain_text("on 0 reads")
    for key in keys:
        proxy.s3.get(bucket, key).ok()
    expect(shadow).to_contain_text("lfu, in force")
    expect(ratio).to_have_text("100.0%")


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
    expect(page.locator("#trouble")).to_contain_text("Faults of a policy")


def test_the_outcome_clears_when_the_policy_is_changed_elsewhere(serve, root, visit):
    proxy = serve(root)
    page = visit(proxy)
    for change, name in (lambda: proxy.set_policy("lfu"), "lfu"), (proxy.restart, "shade"):
        page.get_by_label("Change to").select_option("lru")
        press(page, "Put in force")
        expect(page.locator("#outcome")).to_have_text("lru is in force.")
        change()
        expect(headline(page, "active")).to_have_text(name)
        expect(page.locator("#outcome")).to_be_empty()


def test_the_form_keeps_a_parameter_that_was_changed_elsewhere(serve, root, visit):
    proxy = serve(root, policy="carousel")
    page = visit(proxy)
    page.get_by_label("fetch", exact=True).fill("0.5")
    press(page, "Pause")
    expect(page.locator("#state")).to_have_text("Paused")
    proxy.set_policy("carousel", focus=2)
    press(page, "Put in force")
    expect(page.locator("#outcome")).to_have_text("carousel is in force.")
    assert policy_of(proxy)["params"].items() >= {"fetch": 0.5, "focus": 2}.items()


def test_two_quick_clicks_roll_back_one_step(serve, root, visit):
    proxy = serve(root)
    for name in ("lru", "lfu"):
        proxy.set_policy(name)
    page, now = visit(proxy), time.time()
    page.clock.set_fixed_time(now)
    for _ in range(2):
        press(page, "Roll back")
        expect(page.locator("#outcome")).to_have_text("lru is in force.")
    assert policy_of(proxy)["name"] == "lru"
    page.clock.set_fixed_time(now + 2)
    press(page, "Roll back")
    expect(page.locator("#outcome")).to_have_text("shade is in force.")


def test_a_greyed_button_does_nothing_and_a_change_while_offline_says_why(serve, root, visit):
    proxy = serve(root)
    page = visit(proxy)
    page.locator("#roll-back").dispatch_event("click")
    expect(page.locator("#outcome")).to_be_empty()
    proxy.kill()
    press(page, "Put in force")
    expect(page.locator("#outcome")).to_have_text("That failed: the proxy does not answer")
