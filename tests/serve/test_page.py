"""The page in headless Chromium. Set SCREENSHOTS to a folder to keep a picture of each view."""

import os
import shutil
from pathlib import Path

import pytest

from pulse_agent.changes.edit import FileEdit
from pulse_agent.changes.journal import Journal
from pulse_agent.memory.record import Status
from pulse_agent.safety import agent_log
from pulse_agent.safety.approval import Decision, Request
from pulse_agent.safety.assessment import Kind, Reason
from tests.support.memory import FP16, open_curator, open_memories

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]
MARKUP = '<img src=x onerror="document.title=1"> and <b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, address):
    page, faults = browser.new_page(viewport={"width": 1200, "height": 780}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def card(page, text):
    return page.locator("article", has_text=text)


def press(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def test_a_person_confirms_edits_and_dismisses_suggestions(page, address, project, keys):
    memories = open_memories(project)
    first = {"title": "Use bf16", "summary": FP16, "type": "decision", "runs": ["baseline"], "changes": [1]}
    memories.propose([first, {"summary": "Mixup hurts", "type": "outcome"}, "Dropout is nice"], "Pulse's agent")
    page.goto(f"{address}/#token={keys.ticket}")
    expect(page.locator("#waiting")).to_have_text("3")
    expect(page.locator("article")).to_have_count(3)
    assert "token" not in page.url
    photograph(page, "review")
    press(card(page, "Dropout"), "Dismiss")
    expect(page.locator("article")).to_have_count(2)
    press(card(page, "Mixup"), "Edit")
    page.get_by_label("Summary").fill("/data/mixup.py")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("only a path")
    photograph(page, "edit")
    page.get_by_label("Summary").fill("Mixup hurts on defects")
    press(page, "Save")
    press(card(page, "on defects"), "Confirm")
    expect(page.locator("#waiting")).to_have_text("1")
    page.reload()
    expect(page.locator("article")).to_have_count(1)
    assert {memory.title: memory.status for memory in memories.newest(list(Status))} == {
        "Use bf16": "suggested",
        "Mixup hurts on defects": "confirmed",
        "Dropout is nice": "dismissed",
    }


def test_a_person_adds_searches_shares_and_deletes_and_text_stays_text(page, address, project, keys):
    (project.root / "pulse.json").write_text('{"work_memory": "everyone"}')
    curator = open_curator(project)
    curator.add("I prefer plain PyTorch loops to Lightning", type="preference", scope="personal")
    curator.add("NCCL hangs on the A100 nodes unless NCCL_P2P_DISABLE=1 is set", type="blocker")
    memory = curator.add(FP16, type="decision", title="Use bf16", detail="Loss scaling only put it off.")
    page.goto(f"{address}/#token={keys.token}")
    press(card(page, "Use bf16"), "Share")
    expect(card(page, "Use bf16")).to_contain_text("team")
    assert (project.root / ".pulse-memory" / f"{memory.id}.md").exists()
    photograph(page, "memories")
    page.set_viewport_size({"width": 390, "height": 780})
    assert page.locator("html").evaluate("root => root.scrollWidth") == 390
    photograph(page, "narrow")
    press(page, "Add memory")
    page.get_by_label("Summary").fill(MARKUP)
    press(page, "Save")
    expect(page.locator("h2").first).to_have_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)
    page.get_by_role("searchbox").fill("switch to half precision")
    expect(page.locator("h2")).to_have_text(["Use bf16"])
    press(page, "Delete")
    press(page, "Delete for the whole team")
    expect(page.locator(".empty")).to_contain_text("Nothing bears on that")
    assert curator.memories.search("fp16") == list((project.root / ".pulse-memory").iterdir()) == []


def test_runs_changes_and_decisions_can_be_browsed(page, address, project, keys, watched_run):
    script = project.root / "fit.py"
    edit = FileEdit(script, script.read_bytes(), script.read_bytes().replace(b"step < 380", b"step < 400"))
    change = Journal(project).apply([edit], "Keep the loss finite")
    open_curator(project).add("The loss became NaN at step 380", runs=["baseline"], changes=[change.id])
    reasons = (Reason(Kind.DELETE, "deletes checkpoints/"),)
    for subject, decision in [
        ("ls", Decision(True, "harmless", "policy")),
        ("rm -rf checkpoints", Decision(False, "The task does not ask for this. " + MARKUP, "approver-model")),
        ("rm -r checkpoints/tmp", Decision(True, "Scratch files of this task.", "approver-model")),
    ]:
        request = Request("command", subject, project.root, "Find out why the loss is NaN", reasons=reasons)
        agent_log.record(project, agent_log.Decided(request, decision))
    page.goto(f"{address}/#token={keys.token}")
    page.get_by_role("link", name="Run baseline").click()
    expect(card(page, "non-finite")).to_contain_text("critical")
    assert page.get_by_alt_text("A plot of loss").last.evaluate("image => image.decode().then(() => true)")
    photograph(page, "run")
    page.emulate_media(color_scheme="dark")
    photograph(page, "run-dark")
    page.emulate_media(color_scheme="light")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("tbody tr")).to_contain_text(["baseline"])
    photograph(page, "runs")
    page.get_by_role("link", name="Changes").click()
    page.get_by_role("link", name="Keep the loss finite").click()
    expect(page.locator(".diff .added")).to_contain_text("step < 400")
    photograph(page, "change")
    page.get_by_role("link", name="Decisions").click()
    expect(page.locator("article h2")).to_have_text(["rm -r checkpoints/tmp", "rm -rf checkpoints"])
    expect(card(page, "denied")).to_contain_text(MARKUP)
    photograph(page, "decisions")


def test_without_the_token_the_page_says_what_to_do_and_shows_nothing(page, address, project):
    open_curator(project).add(FP16)
    page.goto(address)
    expect(page.locator("main")).to_contain_text("Open the link")
    assert "fp16" not in page.content()
