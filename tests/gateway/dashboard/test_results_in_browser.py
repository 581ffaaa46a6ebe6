"""Compare, the leaderboard and the audit pages in a real Chromium, on a desktop and on a phone.

On the tests' tasks an error of 15.5 scores 6.25, 10.5 scores 25, 5.5 scores 56.25 and 0.5 scores 100.
"""

import csv
import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from mlproctor_controller.audit import amendments, receipts
from mlproctor_controller.experiments import declarations, totals
from tests.gateway.dashboard.visiting import DESKTOP, PHONE, scrolling_tables
from tests.gateway.dashboard.world import HOSTILE, busy_run, closed
from tests.support.hosted_results import hosted_experiment
from tests.support.metering import add_model


@pytest.fixture(scope="module")
def made(site):
    rules = site.rules
    six, task, corrected, gone = [rules.new_task() for _ in range(6)], *(rules.new_task() for _ in range(3))
    two, model = six[:2], add_model(rules).name
    strong = rules.declare(*two, system="strong", seeds=[1, 2])
    for name, seed, raw_score in (
        (two[0], 1, "0.5"),
        (two[0], 2, "5.5"),
        (two[1], 1, "5.5"),
        (two[1], 2, "5.5"),
    ):
        rules.scored(name, raw_score, seed=seed, experiment=strong)
    rules.in_experiment(strong, totals.close)
    failing = rules.declare(*two, system="failing", seeds=[1, 2])
    rules.finish(rules.begin(two[0], seed=1, experiment=failing))
    rules.in_experiment(failing, totals.close)
    found = SimpleNamespace(
        strong=strong,
        failing=failing,
        weak=closed(rules, HOSTILE, dict.fromkeys(two, "10.5"), seeds=(1, 2)),
        idle=closed(rules, "idle", dict.fromkeys(two), seeds=(1, 2)),
        loser=closed(rules, "loser", dict.fromkeys(six, "10.5")),
        winner=closed(rules, "winner", dict.fromkeys(six, "5.5")),
        cheap=hosted_experiment(rules, task, model, calls=1),
        dear=hosted_experiment(rules, task, model, calls=3),
        seeds=[closed(rules, "reseeded", {task: "5.5"}, seeds=(seed,)) for seed in (3, 4)],
        open=rules.declare(task, system="unfinished"),
        abandoned=rules.declare(task, system="unfinished"),
        amended=rules.declare(corrected, system="amended"),
    )
    rules.scored(task, "5.5", experiment=found.abandoned)
    rules.in_experiment(found.abandoned, declarations.abandon, "no time")
    rules.finish(run := busy_run(rules, task, rules.operator, experiment=found.open))
    found.twice = rules.result(run)
    found.old = rules.result(rules.scored(corrected, "10.5", experiment=found.amended))
    rules.in_experiment(found.amended, totals.close)
    found.receipt = rules.receipt(found.old.run)
    found.bundle = receipts.bundle(rules.controller, rules.operator, found.amended)
    found.correction = rules.correct(corrected, [11, 12]).log_index
    found.withdrawn = rules.receipt(rules.scored(gone, "10.5"))
    rules.do(amendments.withdraw, rules.operator, gone, "it leaks", None)
    return found


@pytest.fixture
def visit(operators_page, site):
    """Opens an address, which must fit a desktop. On a phone, nothing may be beyond a table's edge either."""
    on_a_desktop = set()

    def go(address):
        operators_page.goto(site.url + address)
        if (kind := address.partition("?q=")[0]) not in on_a_desktop:
            on_a_desktop.add(kind)
            scrolling_tables(operators_page, DESKTOP)
        assert scrolling_tables(operators_page, PHONE) == []
        return operators_page.locator("main")

    return go


def test_the_verdict_comes_first_with_the_winner_and_the_reason(visit, made):
    card = visit(f"/experiments/{made.loser}/compare").locator("section").first
    expect(card.get_by_role("heading")).to_have_text("winner is better than loser")
    expect(card.get_by_text("winner scored 31.25 more overall and won 6 of 6 tasks")).to_be_in_viewport()


def test_two_tasks_give_the_seed_interval_and_each_task_but_no_winner_or_rating(visit, made):
    main = visit(f"/experiments/{made.strong}/compare?with={made.weak}")
    expect(main.get_by_role("heading").nth(1)).to_have_text(
        f"No clear difference between strong and {HOSTILE}"
    )
    expect(main).to_contain_text("too few tasks to rule out chance")
    expect(main.get_by_text("\N{MINUS SIGN}96.8 to +100.0")).to_be_visible()
    rows = main.get_by_role("region", name="Task by task").locator("tbody .number")
    expect(rows).to_have_text(["78.1", "25.0", "+53.1", "56.2", "25.0", "+31.2"])
    expect(main.get_by_text("includes the other experiment's own runs")).to_be_visible()
    expect(main.get_by_role("region", name="Elo").locator("tbody td")).to_have_text(["8 of 8", "0 of 8"])


def test_nothing_is_drawn_for_what_never_ran_never_scored_or_shares_no_task(visit, made):
    for other, why in ((made.idle, "was started"), (made.amended, "lists of tasks differ")):
        main = visit(f"/experiments/{made.strong}/compare?with={other}")
        expect(main.locator(".verdict")).to_contain_text(re.compile(f"cannot be compared.*{why}", re.DOTALL))
        expect(main.locator("svg")).to_have_count(0)
    main = visit(f"/experiments/{made.strong}/compare")
    expect(main.locator(".keys bdi")).to_have_text(["strong", HOSTILE])
    expect(main).to_contain_text("It leaves out what cannot be compared: idle.")
    expect(main).to_contain_text("failing has no score on any task")


def test_a_slip_in_the_form_is_shown_beside_it_and_the_comparison_stays(visit, page, made):
    main = visit(f"/experiments/{made.loser}/compare")
    field = main.get_by_label("Another experiment")
    slips = {
        HOSTILE + "?": "No experiment",
        made.open: "is open",
        made.loser: "is this",
        "reseeded": "Several",
    }
    for typed, told in slips.items():
        field.fill(typed)
        with page.expect_navigation():
            field.press("Enter")
        expect(main.get_by_role("alert")).to_contain_text(told)
        expect(field).to_have_value(typed)
        expect(main.locator(".verdict h2")).to_have_text(["winner is better than loser"])
    field.fill("strong")
    field.press("Enter")
    expect(main.locator(".verdict")).to_have_count(2)
    expect(main.get_by_role("alert")).to_have_count(0)


def test_score_is_plotted_against_cost(visit, site, made):
    division = site.rules.in_experiment(made.dear, lambda tx, _, row: row.division)
    for address in (f"/experiments/{made.dear}/compare", f"/leaderboard/{division}"):
        main = visit(address)
        points = main.get_by_role("img", name="against its cost").filter(has_text="Metered").locator(".point")
        cheap, dear = (points.filter(has_text=f"25.0 for ${cost}") for cost in ("0.4000", "1.20"))
        assert cheap.bounding_box()["x"] < dear.bounding_box()["x"]
        expect(cheap).to_have_class("point series-0")
        expect(dear).to_have_class("point series-8")


def test_the_leaderboard_tells_modes_names_and_seeds_apart(visit, page, made):
    groups = []
    for address in ("/", "/?start=5"):
        main = visit(address)
        for table in main.get_by_role("region").all():
            modes = set(re.findall(r"(hosted|external) agent", table.inner_text()))
            assert modes == {table.get_attribute("aria-label").split()[-2]}
        groups += main.locator("tbody").all_inner_texts()
    for seed, experiment in zip((3, 4), made.seeds, strict=True):
        assert [f"seed {seed}" in text for text in groups if experiment in text] == [True]
    assert [made.dear in text for text in groups if made.cheap in text] == [True]
    with page.expect_download() as download:
        main.get_by_role("link", name="CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert len({row["name"] for row in rows}) == len(rows)
    assert sorted(row["seeds"] for row in rows if row["system"] == "reseeded") == ["3", "4"]


def test_a_search_shows_the_score_of_what_was_asked_for(visit, made):
    weaker, better = made.twice.evaluations
    for names, score, told in (
        (
            (made.old.snapshot_sha256, made.old.log_index),
            "25.0",
            "no longer stands. The run.s present result is 100",
        ),
        ((weaker.artifact_sha256, weaker.submission_id, weaker.evaluation), "6.2", "does not stand.*is 25.0"),
        ((better.submission_id,), "25.0", "submission 2, which stands"),
    ):
        run = made.old.run if made.old.log_index in names else made.twice.run
        for name in names:
            hit = visit(f"/audit?q={name}").locator(".hits li").filter(has_text=run[:12])
            expect(hit.get_by_title("Its receipt")).to_have_text(score)
            expect(hit).to_contain_text(re.compile(told))


def test_a_search_finds_log_entries_and_experiments_that_are_not_closed(visit, made):
    expect(visit(f"/audit?q=entry {made.correction}").get_by_text("a page was missing")).to_be_visible()
    closing = max(each["index"] for each in made.bundle["log"])
    expect(visit(f"/audit?q={closing}")).to_contain_text(
        "Superseded. This entry gave an overall score of 25.00"
    )
    expect(visit("/audit?q=unfinished").locator("li .badge")).to_have_text(["abandoned", "open"])


@pytest.mark.system  # with the other tests that need `made`
def test_a_stranger_finds_no_entry_or_experiment_that_was_not_released(site, made):
    for name in (
        made.correction,
        made.old.log_index,
        made.open,
        "unfinished",
        made.bundle["log"][0]["index"],
    ):
        assert "Nothing that you may read" in site.stranger().page("/audit", q=name).text


def test_an_uploaded_file_that_no_longer_stands_says_so(visit, page, made):
    def told(document):
        main = visit("/audit/verify")
        file = {"name": "a.json", "mimeType": "application/json", "buffer": json.dumps(document).encode()}
        main.get_by_label("File").set_input_files(file)
        main.get_by_role("button", name="Check it").click()
        return main.get_by_role("status").inner_text()

    for document in (made.receipt, made.bundle):
        assert re.search("it is superseded.*The score is now 100.00", told(document))
    assert "no longer counts" in told(made.withdrawn)
    page.context.clear_cookies()
    for document in (made.receipt, made.bundle):
        assert re.search("it is superseded.*stand. Ask whoever", told(document))


def test_a_hosted_experiments_receipts_and_a_failed_ones_means_are_not_cut_off(visit, page, made):
    main = visit(f"/experiments/{made.dear}/receipts")
    expect(main).to_contain_text("It is 25.00. The bundle")
    assert scrolling_tables(page, DESKTOP) == []
    expect(visit(f"/experiments/{made.failing}").locator("#grid")).to_contain_text("agent failure")


def test_the_receipts_of_an_experiment_that_is_not_closed_say_so_and_cite_no_bundle(visit, made):
    for experiment, told, score in (
        (made.open, "provisional", "25.00"),
        (made.abandoned, "not a result", "56.25"),
    ):
        main = visit(f"/experiments/{experiment}/receipts")
        expect(main.locator(".notice")).to_contain_text(told)
        expect(main).not_to_contain_text("bundle proves")
        expect(main.locator("td.strong")).to_have_text(score)
        expect(main.get_by_role("link", name="run_")).to_be_visible()
