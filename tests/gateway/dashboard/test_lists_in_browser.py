"""Lists, forms and live updates in a real Chromium, on a desktop and on a phone."""

import re

import pytest
from playwright.sync_api import expect

from mlproctor import operations as ops
from mlproctor_controller.audit import opening
from mlproctor_controller.reviews import records
from mlproctor_controller.trajectories import usage
from mlproctor_gateway.dashboard import PAGES
from tests.gateway.dashboard.visiting import DESKTOP, PHONE, crawl, scrolling_tables, sign_in
from tests.gateway.dashboard.world import HOSTILE, closed, competition

LISTS = ("/runs", "/tasks", "/catalog", "/experiments", "/operations", "/operations/storage")
FILES = r"download|image|bundle|archive|\.(csv|json|zip)"
# What a reader came for, and is partly or wholly outside the screen.
CUT_OFF = """[...document.querySelectorAll("main :is(.badge, button, .button, td.first)")]
    .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
    .map((each) => each.textContent)"""


@pytest.fixture(scope="module")
def busy(site, world):
    rules = site.rules
    closed(rules, "peer", {world.task: "7.5"})
    world.official, world.retired = competition(rules, "leaf-classification"), rules.new_task()
    rules.do(opening.retire, rules.operator, world.retired)
    world.hosted = rules.begin_hosted(world.task, agent=(agent := rules.new_agent()), model=rules.new_model())
    world.agent = agent
    rules.launch(world.task, agent=agent)
    return world


@pytest.mark.usefixtures("operators_page")
def test_no_page_is_wider_than_a_phone(page, site, busy):
    """Pages are found by their links, and a route that none leads to fails the test, so a new page is covered."""
    found = crawl(site.visitor("operator"), rf"^/v1/|^/audit\?|{FILES}")
    html = [
        each for each, reply in found.items() if reply.headers.get("Content-Type", "").startswith("text/html")
    ]
    division = site.stranger().get("/leaderboard.json").json()["divisions"][0]["id"]
    html += [
        "/sign-in",
        "/sign-in/used",
        "/audit/verify",
        f"/leaderboard/{division}",
        f"/runs/{busy.run}/conversation/search?q=1",
    ]
    addresses = [f"/audit?q={busy.task}"]
    for each in PAGES:
        if each.method == "GET" and not re.search(FILES, each.path):
            its = [address for address in html if each.route().path_regex.match(address.partition("?")[0])]
            assert its, f"no link leads to {each.path}"
            addresses.append(
                max(its, key=lambda address: len(found[address].text) if address in found else 0)
            )
    faults = {}
    for address in addresses:
        page.goto(site.url + address)
        if (wide := page.evaluate("document.documentElement.scrollWidth")) > PHONE:
            faults[address] = wide
        elif cut := page.evaluate(CUT_OFF):
            faults[address] = cut
    assert faults == {}


@pytest.mark.usefixtures("operators_page")
def test_a_list_shows_status_score_and_buttons_without_scrolling(page, site, busy):
    for address in LISTS:
        page.goto(site.url + address)
        assert [scrolling_tables(page, width) for width in (DESKTOP, PHONE)] == [[], []], address
    page.goto(f"{site.url}/operations")
    for name in ("Retry", "Drain"):
        expect(page.get_by_role("button", name=name)).to_be_visible()
    expect(page.get_by_role("region", name="Waiting launches")).to_contain_text(busy.agent)


def test_runs_are_filtered(page, site, busy):
    sign_in(page, f"{site.url}/runs", site.token("operator"))
    runs = page.get_by_role("region", name="Runs", exact=True).locator("tbody th")
    page.get_by_label("Status").select_option("ok")
    page.get_by_label("Team").fill("redwood")
    page.get_by_label("Model").fill(HOSTILE)
    page.get_by_role("button", name="Filter").click()
    expect(runs).to_have_text([busy.run[:12]])
    expect(page.get_by_label("Model")).to_have_value(HOSTILE)
    page.get_by_role("link", name="Clear").click()
    page.get_by_label("Agent").fill(busy.agent)
    page.keyboard.press("Enter")
    expect(runs).to_have_text([busy.hosted[:12]])
    expect(page.get_by_role("heading", name="Waiting to begin")).to_be_visible()


def test_tasks_and_the_catalog_give_remedies(page, site, busy):
    sign_in(page, f"{site.url}/tasks", site.token("auditor"))
    expect(page.get_by_role("row").filter(has_text=busy.retired).locator(".badge")).to_have_text("retired")
    page.get_by_role("link", name="Official catalog").click()
    page.get_by_label("Words").fill("Leaf")
    page.get_by_label("State").select_option("blocked")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    for words in ("has no Kaggle token", f"proctor task grant {busy.official}"):
        expect(page.get_by_text(words)).to_be_visible()


def test_a_review_is_not_sent_by_enter_and_outlasts_its_session(page, site, busy):
    def reviews():
        return [
            each.review
            for each in site.rules.do(records.reviews_of, busy.manuscript)
            if each.reviewer == name
        ]

    token, sent = site.token("reviewer", name := "ruth"), []
    sign_in(page, f"{site.url}/review/{busy.manuscript}", token)
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    for radio in [*page.locator("input[value='3']").all(), page.get_by_label("Reject")]:
        radio.check()
    page.get_by_label("Summary").fill(summary := f"\nSound.\n{HOSTILE}")
    page.get_by_label("Reject").press("Enter")
    page.get_by_label("Minutes").fill("7")
    page.keyboard.press("Enter")
    page.context.clear_cookies()
    page.get_by_role("button", name="Send the review").click()
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    assert (len(sent), page.evaluate("document.documentElement.scrollWidth")) == (1, PHONE)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Summary")).to_have_value(summary)
    assert reviews() == []
    page.get_by_role("button", name="Send the review").click()
    expect(page.get_by_role("status")).to_contain_text("Your review is in the log")
    (review,) = reviews()
    assert (HOSTILE in review.summary, set(review.scores.values()), review.minutes) == (True, {3}, 7)


def test_a_page_says_when_selected_text_holds_it_still(page, site, busy):
    page.clock.install()
    sign_in(page, f"{site.url}/runs", site.token("operator"))
    page.get_by_role("cell", name="redwood").first.select_text()
    run = site.rules.begin(busy.task)
    page.clock.run_for(2000)
    expect(page.get_by_role("status")).to_have_text("Paused: text is selected")
    assert (
        page.get_by_role("link", name=run[:12]).count(),
        page.evaluate("document.documentElement.scrollWidth"),
    ) == (0, PHONE)
    page.evaluate("getSelection().removeAllRanges()")
    page.clock.run_for(2000)
    expect(page.get_by_role("link", name=run[:12])).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("Live")


def test_a_cost_of_less_than_a_cent_does_not_read_as_nothing(page, site, busy):
    rules = site.rules
    run = rules.begin(busy.task)
    rules.on(run, lambda tx, row: usage.add(tx, rules.operator, row, ops.Report(run=run, cost_usd=0.004)))
    sign_in(page, f"{site.url}/runs/{run}", site.token("operator"))
    expect(page.locator(".stat").filter(has_text="Self-reported cost")).to_contain_text("$0.0040")
