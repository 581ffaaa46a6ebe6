"""On the tests' tasks an error of 10.5 beats half of the board and scores 25; 5.5 scores 56.25, and 0.5 scores 100."""

import csv
import io
import json
from types import SimpleNamespace

import pytest

from mlproctor_controller.audit import amendments
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.experiments import totals
from mlproctor_controller.views import leaderboard
from tests.gateway.dashboard.visiting import Document
from tests.gateway.dashboard.world import HOSTILE, closed
from tests.support.service import proctor


def ranking(rules, caller=None):
    divisions = leaderboard.whole(rules.controller, caller)
    return sorted([(line.rank, line.system, line.overall) for line in each.lines] for each in divisions)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_only_experiments_with_the_same_tasks_are_ranked_together_and_ties_share_a_rank(rules):
    one, two = rules.new_task(), rules.new_task()
    for system, raw_score in (("a", "10.5"), ("b", "5.5"), ("c", "10.5"), ("d", None)):
        closed(rules, system, {one: raw_score}, released=system != "b")
    closed(rules, "elsewhere", {two: "0.5"}, released=True)
    rules.declare(one, system="open")
    mixed = [(1, "b", 56.25), (2, "c", 25), (2, "a", 25), (4, "d", 0)]
    assert ranking(rules, rules.operator) == [mixed, [(1, "elsewhere", 100)]]
    assert ranking(rules)[0] == [(1, "c", 25), (1, "a", 25), (3, "d", 0)]
    (name,) = (each.id for each in leaderboard.whole(rules.controller, None) if each.tasks == [one])
    later = leaderboard.division(rules.controller, rules.operator, name, 2, 2)
    assert [(line.rank, line.system) for line in later.lines] == [(2, "a"), (4, "d")]


def test_an_amendment_moves_the_lines_at_once(rules):
    one, two = rules.new_task(), rules.new_task()
    closed(rules, "a", {one: "10.5", two: "0.5"}, released=True)
    closed(rules, "b", {one: "5.5"}, released=True)
    assert ranking(rules) == [[(1, "a", 62.5)], [(1, "b", 56.25)]]
    rules.do(amendments.withdraw, rules.operator, two, "it leaks", None)
    assert ranking(rules) == [[(1, "b", 56.25), (2, "a", 25)]]
    rules.correct(one, [11, 12, 13, 14])
    assert ranking(rules) == [[(1, "b", 100), (1, "a", 100)]]
    assert check(rules.controller).problems == []


def test_an_experiment_with_no_sandbox_stands_apart_without_a_rank(own_site):
    rules = own_site.rules
    closed(rules, "isolated", {(task := rules.new_task()): "10.5"})
    rules.report_node(unenforced=["isolation"])
    run = rules.begin(task, experiment=(experiment := rules.declare(task, system="trusted")))
    rules.commit(rules.start_job(run), put={"submission.csv": rules.file("x")})
    rules.judge(rules.evaluate(run), "0.5")
    rules.finish(run)
    rules.in_experiment(experiment, totals.close)
    page = own_site.visitor("operator").page("/")
    assert [row[0] for row in page.rows if len(row) > 1] == ["#", "1", "\N{EN DASH}"]
    assert "1 run had no sandbox" in page.row("trusted")[1]


def test_there_is_one_table_for_each_protocol_and_a_tiers_mean_leads_to_its_receipts(own_site):
    rules = own_site.rules
    easy, hard = rules.new_task(), rules.new_task(tier="hard")
    both = closed(rules, "both", {easy: "10.5", hard: "5.5"}, released=True)
    closed(rules, "alone", {easy: "0.5"}, released=True)
    closed(rules, "hurried", {rules.new_task(wall_seconds=600): "0.5"}, released=True)
    visitor = own_site.stranger()
    page = visitor.page("/")
    assert [tag for tag, _ in page.elements].count("table") == 2
    assert page.row("both")[2:8] == ["40.6", "", "25.0", "56.2", "withheld", "2/2"]
    (of_tier,) = page.links("tier=hard")
    listed = visitor.page(of_tier)
    assert (both in of_tier, [row[0] for row in listed.rows[1:]]) == (True, [hard])
    assert "The receipt verifies" in visitor.page(listed.links("^/receipts/")[0]).text


def test_the_csv_keeps_names_as_text_and_figures_as_numbers(site, world):
    response = site.visitor("auditor").get("/leaderboard.csv")
    first, second = csv.DictReader(io.StringIO(response.content.decode("utf-8-sig")))
    assert (first["rank"], first["team"], first["overall"], first["released"]) == (
        "1",
        f"'{HOSTILE}",
        "56.25",
        "true",
    )
    assert (second["system"], second["models"]) == (f"'{HOSTILE}", f"'{HOSTILE} {HOSTILE}")
    assert (second["easy"], second["medium"], second["self_reported_cost_usd"]) == ("25.0", "", "1.25")


def test_the_command_prints_what_a_stranger_may_see(site, world, tmp_path):
    env = {"PROCTOR_URL": site.url}
    assert "1 open-system" in " ".join(proctor("leaderboard", env=env).stdout.split())
    (division,) = json.loads(
        proctor("leaderboard", "--json", "--csv", tmp_path / "board.csv", env=env).stdout
    )["divisions"]
    assert [(line["experiment"], line["overall"]) for line in division["lines"]] == [(world.public, 56.25)]
    assert (tmp_path / "board.csv").read_bytes() == site.stranger().get("/leaderboard.csv").content
    refused = proctor("leaderboard", "--site", tmp_path / "site", env=env)
    assert (refused.returncode, "token" in refused.stderr, (tmp_path / "site").exists()) == (2, True, False)


def test_the_static_site_is_whole_verifies_and_holds_only_what_was_released(site, world, tmp_path):
    env = {"PROCTOR_URL": site.url, "PROCTOR_TOKEN": site.token("operator")}
    assert proctor("leaderboard", "--site", tmp_path, env=env).returncode == 0
    files = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert not any(
        secret in text for text in files.values() for secret in (world.private, world.run, "redwood")
    )
    pages = [
        Document(SimpleNamespace(text=text, status_code=200))
        for name, text in files.items()
        if "html" in name
    ]
    named = {each.get("href") or each.get("src") for page in pages for _, each in page.elements} - {None}
    assert {name.partition("#")[0] for name in named} - {""} == files.keys()
    for name in (f"{world.public_run}.json", "bundle-1.json"):
        assert proctor("verify", tmp_path / name, "--key", tmp_path / "key.txt").returncode == 0
    again = proctor("leaderboard", "--site", tmp_path, env=env)
    assert (again.returncode, "empty" in again.stderr) == (2, True)
