"""Every page and form against every role."""

import pytest

from mlproctor_controller.lifecycle import begin
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_gateway.dashboard import PAGES

# Y: let in. S: sent to sign in. 1: unauthorized. 3: forbidden. 4: answered as if it did not exist.
VISITORS = ("operator", "team", "other team", "auditor", "reviewer", "stranger", "run", "worker")
ANYONE = "YYYYYYYY"
READERS = "YYYY3SSS"
OWN = "YY4Y3SSS"
AUDITORS = "Y33Y3SSS"
OPERATORS = "Y3333SSS"
REVIEWERS = "Y333YSSS"
MATRIX = {
    **{
        f"GET {path}": ANYONE for path in ("/", "/leaderboard.csv", "/leaderboard.json", "/audit", "/sign-in")
    },
    "GET /leaderboard/{division}": ANYONE,
    "GET /leaderboard.zip": OPERATORS,
    "GET /sign-in/{code}": "11111111",
    "POST /sign-in": "11111111",
    **{f"GET {path}": READERS for path in ("/experiments", "/runs", "/tasks")},
    **{f"GET /experiments/{{experiment}}{tail}": OWN for tail in ("", "/receipts", "/bundle", "/compare")},
    **{f"GET /runs/{{run}}{tail}": OWN for tail in ("", "/timeline", "/jobs", "/jobs/{number}", "/files")},
    **{f"GET /runs/{{run}}{tail}": OWN for tail in ("/download", "/records", "/image")},
    **{f"GET /runs/{{run}}/conversation{tail}": OWN for tail in ("", "/search")},
    **{f"GET /receipts/{{run}}{tail}": OWN for tail in ("", "/download")},
    **{f"GET {path}": AUDITORS for path in ("/tasks/{task}", "/catalog", "/audit/log")},
    "GET /operations": OPERATORS,
    "GET /operations/storage": OPERATORS,
    **{
        f"POST {path}": "Y3333111"
        for path in ("/operations/drain", "/operations/resume", "/runs/{run}/retry")
    },
    "POST /runs/{run}/cancel": "YY433111",
    "GET /audit/verify": ANYONE,
    "POST /audit/verify": ANYONE,
    **{f"GET /review{tail}": REVIEWERS for tail in ("", "/{number}", "/{number}/archive")},
    "POST /review/{number}": "Y333Y111",
    "POST /sign-out": ANYONE,
}


@pytest.fixture(scope="module")
def visitors(site, world):
    """The last two have tried to sign in, and send their tokens as an agent would."""
    named = [
        ("operator", "olga"),
        ("team", "redwood"),
        ("team", "blue"),
        ("auditor", "al"),
        ("reviewer", "rita"),
    ]
    made = [*(site.visitor(role, name) for role, name in named), site.stranger()]
    rules = site.rules
    of_run = rules.do(lambda tx: begin.with_token(tx, rules.operator, run_lookup.lock(tx, world.run))).token
    for token in (of_run, site.token("worker")):
        made.append(machine := site.stranger())
        refused = machine.send_form("/sign-in", token=token)
        assert (refused.status_code, "cannot sign in to the dashboard" in refused.text) == (403, True)
        machine.headers["Authorization"] = f"Bearer {token}"
    return made


def verdicts(visitors, method, address):
    row = ""
    for visitor in visitors:
        response = visitor.get(address) if method == "GET" else visitor.send_form(address, worker="node")
        assert response.status_code < 500, response.text
        assert "script-src 'self';" in response.headers["Content-Security-Policy"]
        if response.headers.get("Location", "").startswith("/sign-in?"):
            row += "S"
        else:
            row += {401: "1", 403: "3", 404: "4"}.get(response.status_code, "Y")
            assert method == "POST" or row[-1] != "Y" or response.status_code == 200, response.text
    return dict(zip(VISITORS, row, strict=True))


def test_the_matrix_covers_every_page():
    assert {f"{page.method} {page.path}" for page in PAGES} == MATRIX.keys()


@pytest.mark.parametrize("tail", ["", "/receipts", "/bundle", "/compare"])
def test_a_released_experiment_is_open_to_all(visitors, world, tail):
    assert set(verdicts(visitors, "GET", f"/experiments/{world.public}{tail}").values()) == {"Y"}


def test_a_release_opens_a_runs_receipt_and_nothing_else_of_it(visitors, world):
    for tail in ("", "/download"):
        assert set(verdicts(visitors, "GET", f"/receipts/{world.public_run}{tail}").values()) == {"Y"}
    assert "".join(verdicts(visitors, "GET", f"/runs/{world.public_run}").values()) == "Y44Y3SSS"


def test_a_comparison_does_not_open_an_unreleased_experiment(visitors, world):
    address = f"/experiments/{world.public}/compare?with={world.private}"
    assert "".join(verdicts(visitors, "GET", address).values()) == "YY4Y4444"
    stranger = visitors[-3]
    unknown = stranger.get(address.replace(world.private, "exp_0")).text
    assert stranger.get(address).text.replace(world.private, "exp_0") == unknown


@pytest.mark.parametrize("tail", ["files", "records", "download?path=kept.txt", "image?path=plot.png"])
def test_an_auditor_reads_no_file_of_a_live_run(visitors, world, tail):
    assert "".join(verdicts(visitors, "GET", f"/runs/{world.live}/{tail}").values()) == "YY433SSS"


def test_no_list_or_search_names_what_its_reader_may_not_open(visitors, world):
    addresses = ["/", "/leaderboard.csv", "/leaderboard.json", f"/experiments/{world.public}/compare"]
    addresses += ["/runs", "/experiments", f"/audit?q={world.task}", f"/runs?task={world.task}"]
    for name, visitor in zip(VISITORS, visitors, strict=True):
        seen = " ".join(visitor.get(address).text for address in addresses)
        entitled = name in ("operator", "team", "auditor")
        assert [secret in seen for secret in (world.private, world.run, "redwood")] == [entitled] * 3, name


def test_a_team_token_for_other_tasks_sees_none_of_the_teams_own(site, world):
    scoped = site.visitor("team", "redwood", scope=["another"])
    seen = " ".join(
        scoped.page(address).response.text for address in ("/", "/runs", "/experiments", "/tasks")
    )
    assert (world.private in seen, world.run in seen, world.public in seen) == (False, False, True)


@pytest.mark.parametrize("route", MATRIX)  # signing out comes last
def test_each_page_lets_in_just_its_roles(site, visitors, world, route):
    method, path = route.split()
    division = site.stranger().get("/leaderboard.json").json()["divisions"][0]["id"]
    number = world.manuscript if "review" in path else 1
    names = {"division": division, "experiment": world.private, "run": world.run, "task": world.task}
    address = path.format(**names, number=number, code="used")
    address += {"download": "?path=kept.txt", "image": "?path=plot.png", "search": "?q=a"}.get(
        path.split("/")[-1], ""
    )
    assert verdicts(visitors, method, address) == dict(zip(VISITORS, MATRIX[route], strict=True))
