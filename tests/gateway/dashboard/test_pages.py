import json
import re

import pytest

from mlproctor_controller.audit import amendments
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.jobs import workers
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.views import paging
from mlproctor_scoring.audit.entries import Resulted
from tests.gateway.dashboard.visiting import Document, Site, crawl
from tests.gateway.dashboard.world import FILE, HOSTILE, blocked_run, closed, populate
from tests.support.checkpoints import finish, prune, train
from tests.support.tasks import write_boardless_task

DASH = "\N{EN DASH}"


@pytest.mark.system
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_every_link_leads_to_a_page_on_which_an_agents_text_is_only_text(own_site, database):
    rules = own_site.rules
    world = populate(rules)
    boardless = rules.install(write_boardless_task(rules.root / "bare", "bare"))
    closed(rules, "no board", {boardless: "3"})
    rules.lost(world.task, experiment=rules.declare(world.task, seeds=[1, 17]))
    # These are many, and ask the database nothing that other pages do not.
    passing = r"^/catalog\?|/download\?" if database == "postgresql" else "^$"
    found = crawl(own_site.visitor("operator"), passing)
    assert {
        address: response.status_code for address, response in found.items() if not response.is_success
    } == {}
    pages = {at: Document(each) for at, each in found.items() if "text/html" in each.headers["Content-Type"]}
    for address, page in pages.items():
        loaded = [each.get("src", "") for tag, each in page.elements if tag in ("script", "img")]
        assert all(re.match(r"/static/|/runs/\w+/image\?path=plot.png", each) for each in loaded), address
        assert not any(name == "style" or name.startswith("on") for _, each in page.elements for name in each)
        assert all(link.startswith(("/", "#")) for link in page.links()), address
        assert not re.search(r"\x1b|\bNone\b(?!\.)|Undefined", page.response.text), address
    shown = {re.sub(r"(run|exp)_\w+", "ID", at) for at, page in pages.items() if HOSTILE[:36] in page.text}
    tails = ("", "/conversation", "/timeline", "/jobs/1", "/records", "/files?path=out")
    assert shown >= {"/", "/runs", "/operations", "/receipts/ID", *(f"/runs/ID{tail}" for tail in tails)}


def test_a_file_is_downloaded_and_never_shown_as_a_page(operator, world):
    response = operator.get(f"/runs/{world.run}/download", params={"path": f"out/{FILE}"})
    assert (response.text, response.headers["Content-Type"]) == (HOSTILE, "application/octet-stream")
    assert re.fullmatch(r"attachment; filename\*=UTF-8''[\w%.-]+", response.headers["Content-Disposition"])
    for path in ("/data/train.csv", "../data/train.csv"):
        assert operator.get(f"/runs/{world.run}/download", params={"path": path}).status_code == 400


def test_a_job_shows_its_output_and_what_it_changed(operator, world):
    page = operator.page(f"/runs/{world.run}/jobs/1")
    changes = [["added", "SUMMARY.md"], ["deleted", "gone.txt"], ["changed", "kept.txt"], ["added", "out/"]]
    assert sorted(row[:2] for row in page.rows[1:]) == sorted([*changes, ["added", f"out/{FILE}"]])
    assert f"rmse 10.512 {HOSTILE} stderr" in page.text


def test_the_claim_check_stands_beside_the_records(operator, world):
    page = operator.page(f"/runs/{world.run}/records")
    verdicts = {row[0]: (row[1], "Job 1" in row[3]) for row in page.rows[1:]}
    assert (verdicts["10.512"], verdicts["3.777"], page.rows[1][1]) == (
        ("traced", True),
        ("missing", False),
        "missing",
    )
    assert "The agent has not written it" in page.text
    assert not operator.page(f"/runs/{world.live}/records").rows
    assert operator.page(f"/runs/{world.live}/records", check=1).rows[1][1] == "missing"


def test_both_submissions_are_marked_on_the_board_but_not_for_the_team_of_a_live_run(site, operator, world):
    def marks(page):
        return re.findall(r'submission">\s*<line class="stroke" x1="([\d.]+)%"', page.response.text)

    team = site.visitor("team", "redwood")
    finished, live = team.page(f"/runs/{world.run}"), team.page(f"/runs/{world.live}")
    # The axis runs from 1 to 20, with 2% to spare at each end.
    assert marks(finished) == marks(operator.page(f"/runs/{world.live}")) == ["75.30", "50.00"]
    assert [row[1:4] for row in finished.rows[1:]] == [
        ["scored", "15.5", "6.2"],
        ["scored stands", "10.5", "25.0"],
    ]
    assert (marks(live), [row[2:4] for row in live.rows[1:]]) == ([], [["15.5", DASH], ["10.5", DASH]])
    assert HOSTILE not in team.page(f"/runs/{world.blocked}").text


def test_an_experiment_shows_its_grid_its_failures_and_the_gain(site, operator, world):
    assert (
        "1 improved, 0 stayed and 0 got worse: +18.8" in operator.page(f"/experiments/{world.private}").text
    )
    rules = site.rules
    experiment = rules.declare(world.task, seeds=[1, 2, 3, 4])
    rules.lost(world.task, seed=1, experiment=experiment)
    rules.scored(world.task, "5.5", seed=1, experiment=experiment)
    rules.finish(rules.begin(world.task, seed=2, experiment=experiment))
    rules.begin(world.task, seed=3, experiment=experiment)
    page = operator.page(f"/experiments/{experiment}")
    assert page.row(world.task)[2:] == ["56.2 try 1 lost", "agent failure", "active", "not started", "14.1"]
    assert sorted(page.rows[-2:]) == [
        ["agent", "agent failure", "1", "0"],
        ["service", "infra failure", "1", "1"],
    ]


def test_an_experiments_page_reads_each_result_once(site, operator, monkeypatch):
    experiment = closed(site.rules, "counted", {site.rules.new_task(): "5.5"}, seeds=(1, 2, 3))
    read = []
    for name in ("model_validate", "model_validate_json"):
        parse = getattr(Resulted, name)
        monkeypatch.setattr(Resulted, name, lambda entry, parse=parse: read.append(entry) or parse(entry))
    assert "56.2" in operator.page(f"/experiments/{experiment}").text
    assert len(read) == 3


def test_a_comparison_has_profiles_elo_and_verdicts(site, operator):
    tasks = [site.rules.new_task(), site.rules.new_task()]
    strong = closed(site.rules, "strong", dict(zip(tasks, ("2", "2"), strict=True)))
    closed(site.rules, "weak", dict(zip(tasks, ("4", "8"), strict=True)))
    page = operator.page(f"/experiments/{strong}/compare")
    # The range ends at log10 of 5, rounded up to 0.7; the weak system is within 2 and 4 times the best.
    assert re.findall(r"(\w+) area ([\d.]+)", page.text) == [("strong", "0.700"), ("weak", "0.248")]
    assert page.rows[-2:] == [["strong", "2 of 2"], ["weak", "0 of 2"]]
    assert "A wins 2, ties 0 and loses 0" in page.text


def test_a_run_is_found_by_each_of_its_ids_and_hashes(site, operator, world):
    result = site.rules.result(world.run)
    job = re.search(r"job_\w+", operator.page(f"/runs/{world.run}/jobs/1").text)[0]
    first = result.evaluations[0]
    names = [
        world.run,
        world.run[:12],
        world.private,
        job,
        first.evaluation,
        first.submission_id,
        HOSTILE,
        str(result.log_index),
    ]
    names += [result.task, first.artifact_sha256.upper(), result.snapshot_sha256, result.task_sha256]
    for name in (*names, result.workspace_sha256, f" sha256:{result.trajectory_sha256} "):
        assert f"/runs/{world.run}" in operator.page("/audit", q=name).links(), name
    assert "Nothing that you may read has this name" in operator.page("/audit", q="%").text


def test_an_uploaded_receipt_is_checked_and_a_changed_one_is_told_why(site, operator, world):
    def checked(content, **fields):
        return Document(site.stranger().send_form("/audit/verify", files={"file": content}, **fields))

    receipt = operator.get(f"/receipts/{world.run}/download").json()
    assert "The receipt verifies" in checked(json.dumps(receipt).encode("utf-16")).text
    assert "The bundle verifies" in checked(operator.get(f"/experiments/{world.private}/bundle").content).text
    assert checked(b"[" + b"[]," * 600_000 + b"0]").status == 413
    forged = receipt | {"entry": receipt["entry"] | {"score": "99.0"}}
    for page, cause in (
        (checked(json.dumps(forged).encode()), "proof"),
        (checked(b"{"), "not valid JSON"),
        (checked(b""), "is empty"),
        (checked(json.dumps(receipt).encode(), key="/etc/hostname"), "key"),
    ):
        assert (page.status, cause in page.text.partition("It does not verify.")[2]) == (422, True), page.text


def test_a_superseded_or_withdrawn_receipt_says_so(site, operator):
    run = site.rules.scored(task := site.rules.new_task(), "10.5")
    earlier = site.rules.result(run).log_index
    site.rules.correct(task, [11, 12])
    site.rules.do(amendments.withdraw, site.rules.operator, task, "it leaks", None)
    old, new = operator.page(f"/receipts/{run}", index=earlier).text, operator.page(f"/receipts/{run}").text
    assert ("Score 25.00" in old, "has replaced this one" in old) == (True, True)
    assert ("Score 100.00" in new, "has replaced this one" in new, "was withdrawn" in new) == (
        True,
        False,
        True,
    )
    assert "It was withdrawn" in operator.page("/tasks").row(task)[7]


def test_the_operations_page_says_why_a_gpu_is_not_offered(rules):
    rules.report_node(failed_gpus=[8000])
    with Site(rules) as site:
        cell = site.visitor("operator", "otto").page("/operations").row("Failed GPU")[5]
    assert cell.startswith("Failed GPU failed")
    assert cell.endswith("cuInit gives <999>")


def test_an_operator_drains_cancels_and_retries_and_each_is_logged(new_rules):
    rules = new_rules(platforms={"grader", "kaggle"})
    rules.report_node(gpus=[81920])
    task, official = rules.new_task(), rules.new_task(official=True)
    blocked, live, waiting = blocked_run(rules, task), rules.begin(tier="hard"), rules.begin(official)
    rules.start_job(live, gpu=True)
    rules.write(waiting, "predictions")
    rules.do(
        deliveries.record_intent, delivery := rules.do(deliveries.claim, rules.evaluate(waiting).id, "broker")
    )
    rules.do(deliveries.postpone, delivery, "the quota is spent")
    with Site(rules) as site:
        operator = site.visitor("operator", "otto")
        page = operator.page("/operations")
        assert page.row("Test GPU")[1:6:4] == ["serving", "Test GPU 81920, 80 GiB busy"]
        assert ["GPU", "1", "0", DASH] in page.rows
        assert page.rows[-1] == ["kaggle", official, "1", "1", "the quota is spent"]
        operator.send_form("/operations/drain", worker="node")
        assert operator.page("/operations").row("Test GPU")[1::6] == ["draining", "Resume"]
        assert "No worker serves the easy pool" in operator.page("/tasks").row(task)[7]
        operator.send_form("/operations/resume", worker="node")
        operator.send_form(f"/runs/{live}/cancel")
        operator.send_form(f"/runs/{blocked}/retry")
        assert "nothing to retry" in operator.send_form(f"/runs/{blocked}/retry").text
    done = [entry["action"] for entry in rules.entries() if entry.get("by") == "otto"]
    assert done == ["drain_worker", "resume_worker", "cancel_run", "retry_evaluation"]
    assert (rules.do(workers.listing)[0].state, rules.evaluations(blocked)[0].state) == ("serving", "pending")


def test_a_refused_review_comes_back_as_it_was_typed_and_the_paper_stays_blind(site, world):
    reviewer, address = site.visitor("reviewer", "rita"), f"/review/{world.manuscript}"
    page = Document(
        reviewer.send_form(address, summary=f"\r\n{HOSTILE}", decision="reject", **{"score.clarity": "4"})
    )
    assert (page.status, "soundness needs a score" in page.text, page.text.count(HOSTILE)) == (400, True, 3)
    assert {(each["name"], each["value"]) for _, each in page.elements if "checked" in each} == {
        ("score.clarity", "4"),
        ("decision", "reject"),
    }
    assert ("redwood" in page.text, "Depth helps" in page.text) == (False, True)


@pytest.mark.system
def test_paging_shows_each_run_experiment_and_job_once(own_site):
    rules, count = own_site.rules, paging.SIZE + 2
    task, operator = rules.new_task(), own_site.visitor("operator")
    experiments, runs = (
        [closed(rules, "a", {task: None}) for _ in range(count)],
        [rules.begin(task) for _ in range(count)],
    )
    for _ in range(count):
        rules.commit(rules.start_job(runs[0]))
    (division,) = operator.page("/").links("^/leaderboard/")
    for address, pattern, wanted in (
        *(
            (each, r"^/runs/run_\w+$", runs)
            for each in ("/runs", "/runs?show=live", f"/audit?q={task}", "/operations")
        ),
        *((each, r"^/experiments/exp_\w+$", experiments) for each in ("/experiments", division)),
        (f"/runs/{runs[0]}/jobs", r"/jobs/\d+$", [str(number + 1) for number in range(count)]),
    ):
        pages = [
            [link.rpartition("/")[2] for link in page.links(pattern)] for page in operator.every_page(address)
        ]
        assert pages == [wanted[:1:-1], wanted[1::-1]], address


def test_each_empty_page_says_what_to_do_next(new_rules):
    with Site(new_rules()) as site:
        operator = site.visitor("operator")
        for address, advice in {
            "/": "proctor experiment declare",
            "/experiments": "proctor experiment declare",
            "/runs": "proctor run --agent control",
            "/tasks": "proctor task add",
            "/operations": "proctor worker",
            "/review": "proctor manuscript enrol",
        }.items():
            assert advice in operator.page(address).text
        assert "proctor experiment release" in site.stranger().page("/").text
        site.rules.report_node()
        run = site.rules.begin(caller=site.rules.caller(Role.TEAM, "red"))
        for tail in ("", "/timeline", "/jobs", "/files", "/records"):
            assert "gent" in operator.page(f"/runs/{run}{tail}").response.text.partition('class="empty"')[2]


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("/nowhere", 404),
        ("/leaderboard/none", 404),
        ("/tasks/none", 404),
        ("/review/7", 404),
        ("/review/x", 400),
    ]
    + [(f"/runs?start={start}", 400) for start in ("-1", "1e3", "9" * 30, "%00", "%ff")]
    + [("/audit?q=" + "a" * 201, 400), ("/experiments?before=none", 404)],
)
def test_a_bad_address_gets_a_page_that_says_why(operator, address, status):
    page = Document(operator.get(address))
    assert (page.status, any(each.get("role") == "alert" for _, each in page.elements)) == (status, True)


def test_a_freed_file_says_when_it_was_freed_and_storage_is_shown(own_site):
    rules, operator = own_site.rules, own_site.visitor("operator")
    assert "No run has begun" in operator.page("/operations/storage").text
    (sha256,) = train(rules, run := rules.begin(), "last")
    finish(rules, run)
    prune(rules)
    when = r"reed on \d{4}-\d\d-\d\d"
    assert re.search(when, operator.page(f"/runs/{run}/files").row("model.pt")[0])
    page = operator.page(f"/runs/{run}/files", path="model.pt")
    assert re.search(f"{when}.*{sha256}", page.text)
    assert page.links("download") == []
    download = Document(operator.get(f"/runs/{run}/download", params={"path": "model.pt"}))
    assert (download.status, bool(re.search(when, download.text))) == (410, True)
    assert operator.page("/operations/storage").row(run[:12])[3:] == ["0 B", "16 MiB"]


def test_a_form_sent_to_a_page_that_takes_none_gets_the_error_page(site):
    stranger = site.stranger()
    page = stranger.post("/runs", data={"task": "x"})
    assert (page.status_code, page.headers["Allow"]) == (405, "GET, HEAD")
    assert "This page takes no POST request" in page.text
    assert "Content-Security-Policy" in page.headers
    assert stranger.post("/runs", headers={"Accept": "*/*"}).json()["code"] == "bad_request"
