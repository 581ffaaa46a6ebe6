"""A run's pages in a real Chromium, on a desktop and on a phone."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from mlproctor import Client
from mlproctor_controller.schemas.worker import Output
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.dashboard.content import code
from tests.gateway.dashboard.transcripts import Talk
from tests.gateway.dashboard.visiting import DESKTOP, PHONE, scrolling_tables
from tests.gateway.dashboard.world import HOSTILE, manuscript
from tests.support.pictures import png

LOG = 'document.querySelector("pre.log")'
SVG = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'
NOTES = f"# Findings\n\nThe RMSE is 10.512.\n\n{HOSTILE}\n\n| a |\n|--:|\n| 1 |\n\n![ours](plot.png) ![theirs](http://elsewhere.invalid/a.png)\n"


@pytest.fixture(scope="module")
def runs(site):
    rules = site.rules
    talk = Talk(rules).steps(21)
    rules.write(talk.run, "predictions")
    rules.judge(rules.evaluate(talk.run), "10.5")
    rules.outage(60)
    talk.turn(NOTES, HOSTILE, HOSTILE, HOSTILE)
    talk.steps(1)
    rules.finish(talk.run)

    failed = Client(site.url, site.token("operator")).begin(rules.new_task())
    failed.write("train.py", "import os\nprint('first')\n")
    rules.commit(
        rules.start_job(failed.id), put={"scores.csv": rules.file("fold;rmse\n1;0.5\n")}, exit_code=139
    )
    files = {
        "train.py": "pass\n",
        "scores.csv": "a\n",
        "plot.png": png(40, 30),
        "svg.png": SVG,
        "SUMMARY.md": NOTES,
    }
    rules.commit(rules.start_job(failed.id), put={path: rules.file(each) for path, each in files.items()})
    failed.write("submission.csv", "id,y\nr0,1\n")
    failed.validate()
    failed.evaluations()
    rules.finish(failed.id)
    paper = manuscript(rules, rules.caller(Role.TEAM, "redwood"))
    return SimpleNamespace(talk=talk.run, paper=paper, failed=failed.id)


@pytest.fixture
def visit(operators_page, site):
    """Opens a run's page, and checks that all of it fits a desktop and a phone."""

    def go(run, tail=""):
        operators_page.goto(f"{site.url}/runs/{run}{tail}")
        assert [scrolling_tables(operators_page, width) for width in (DESKTOP, PHONE)] == [[], []]

    return go


def scroll_log(page, top):
    """In one step with its event, since the page may replace the log at any moment."""
    page.evaluate(f"{{ const log = {LOG}; log.scrollTop = {top}; log.dispatchEvent(new Event('scroll')) }}")


def test_a_conversation_is_read_and_searched(page, visit, runs):
    visit(runs.talk, "/conversation")
    expect(page.locator("#turn-20")).to_contain_text(
        re.compile(r"3,000 tokens, \$4.00 so far.*Thought 20.*Step 20.*--step 20.*loss-20", re.DOTALL)
    )
    page.get_by_role("link", name="Later").first.click()
    expect(page.locator("#turn-21 .submitted")).to_contain_text(
        re.compile(r"rmse 10.5\s+score 25.0\s+stands")
    )
    expect(page.locator("#turn-22 .output")).to_have_text(HOSTILE)
    page.get_by_role("searchbox").fill("Train.py --step 7")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("/search"))
    expect(page.locator(".turn")).to_have_id("turn-7")
    page.wait_for_load_state()
    assert page.evaluate("[...CSS.highlights.get('found')].map(String)") == ["train.py --step 7"]

    visit(runs.talk)
    expect(page.locator("#time")).to_contain_text("metered cost in dollars, which comes to $4.60")
    expect(page.locator("#time .lost")).to_contain_text("lost to an outage of the service")
    assert page.locator("#time .spending").bounding_box()["height"] > 100

    visit(runs.failed, "/conversation")
    page.get_by_role("link", name="The file as written").first.click()
    expect(page.locator("#L2")).to_have_text("print('first')")


def test_a_failure_is_explained_and_each_file_is_shown_as_it_was(page, visit, runs, site, monkeypatch):
    monkeypatch.setattr(code, "_LEAST_SECONDS", 60)
    visit(runs.failed)
    expect(page.locator("#cause")).to_contain_text(re.compile("that it left was invalid: .*19 of 20"))
    expect(page.locator("#submissions")).not_to_contain_text("Nothing was submitted")
    expect(page.locator(".latest .row")).to_contain_text("Job 2 succeeded")
    expect(page.locator("#failed")).to_contain_text(
        "Job 1 exited with status 139 (SIGSEGV: segmentation fault)"
    )
    page.get_by_role("link", name="The file", exact=True).click()
    expect(page.locator(".sheet td").last).to_have_text("1")
    visit(runs.failed, "/timeline")
    expect(page.locator("summary", has_text="validate")).to_contain_text(
        re.compile(r"19 of 20.*invalid", re.DOTALL)
    )

    expect(page.locator("summary", has_text="evaluation-status")).to_contain_text("Nothing had been")

    visit(runs.failed, "/jobs/1")
    expect(page.locator(".notice").last).to_contain_text("139 (SIGSEGV: segmentation fault)")
    page.get_by_role("link", name="scores.csv").click()
    expect(page.locator(".sheet tbody td")).to_have_text(["1", "0.5"])
    page.get_by_role("link", name="/work").click()
    page.get_by_role("link", name="train.py").click()
    expect(page.locator("#L1 .t-kn")).to_have_css("color", "rgb(168, 58, 143)")
    assert page.get_by_label("Line 2").evaluate("line => getComputedStyle(line, '::before').content") == '"2"'

    for tail in ("/files?path=plot.png", "/records"):
        visit(runs.failed, tail)
        expect(page.locator("main img")).to_have_js_property("naturalWidth", 40)
    expect(page.get_by_role("heading", name="Findings")).to_be_visible()
    visit(runs.failed, "/files?path=svg.png")
    expect(page.locator("#L1")).to_have_text(SVG)
    assert page.goto(f"{site.url}/runs/{runs.failed}/image?path=svg.png").status == 400


def test_a_manuscript_is_rendered_and_stays_blind(page, visit, site, runs):
    page.goto(f"{site.url}/review/{runs.paper}")
    expect(page.get_by_role("document", name="text").get_by_role("heading")).to_have_text("Abstract")
    assert "redwood" not in page.content()


def test_a_live_log_is_near_the_top_in_colour_and_still_for_a_reader_who_has_scrolled(page, visit, site):
    rules, run = site.rules, site.rules.begin()
    job = rules.queue_job(run)
    visit(run)
    expect(page.locator("#cause")).to_contain_text("job 1 is queued, and waits for a worker")

    def prints(lines):
        text = "".join(f"0%\r\x1b[32mepoch {at}\x1b[0m\n" for at in range(lines))
        rules.heartbeat(job, output=Output(stdout=text, stderr=""))

    rules.claim(job)
    rules.pass_time(5)
    prints(500)
    visit(run, "/jobs/1")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"Wall clock\s*([5-9]|\d\d) s of"))
    expect(page.locator(".facts")).not_to_contain_text("Peak memory")
    visit(run)
    log = page.get_by_role("log")
    expect(log).to_be_in_viewport()
    expect(log.locator("span").last).to_have_css("color", "rgb(17, 105, 63)")
    scroll_log(page, 300)
    before = page.evaluate(f"[{LOG}.scrollTop, {LOG}.textContent]")
    assert "0%" not in before[1]
    prints(900)
    later = rules.queue_job(run)
    expect(page.locator(".stat", has_text="Jobs")).to_contain_text("2")
    assert page.evaluate(f"[{LOG}.scrollTop, {LOG}.textContent]") == before
    scroll_log(page, 10**6)
    expect(log).to_contain_text("epoch 899")

    scroll_log(page, 300)
    rules.commit(job)
    rules.claim(later)
    rules.heartbeat(later, output=Output(stdout="the next job", stderr=""))
    expect(page.get_by_role("status")).to_have_text("Paused: a log is scrolled up")
    expect(log).to_contain_text("epoch 899")
    scroll_log(page, 10**6)
    expect(log).to_have_text("the next job")
    rules.commit(later)
    rules.finish(run)


def test_a_live_conversation_grows_below_what_is_being_read(page, visit, site):
    talk = Talk(site.rules, "messages").steps(21)
    visit(talk.run, "/conversation")
    page.get_by_role("searchbox").fill("half typed")
    page.locator("#turn-10").scroll_into_view_if_needed()
    place = page.locator("#turn-10").bounding_box()
    talk.steps(1)
    expect(page.locator("#turn-21")).to_contain_text("loss-21")
    assert page.locator("#turn-10").bounding_box() == place
    expect(page.get_by_role("searchbox")).to_have_value("half typed")
    page.evaluate("scrollTo(0, 1e6)")
    talk.steps(2)
    expect(page.locator("#turn-24")).to_be_in_viewport()
