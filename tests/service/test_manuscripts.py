"""A manuscript's whole way, through a real service. The reviews are this test's own."""

import json
import re
import uuid
import zipfile

import pytest
from typer.testing import CliRunner

from mlproctor import Client
from mlproctor_cli.commands.manuscript import app
from mlproctor_cli.output.errors import CommandError
from tests.support import papers
from tests.support.models import Say, ScriptedModel, use_key

EXPERIMENT = """
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

x, y = make_classification(4000, flip_y=0.2, random_state=17)
print("test accuracy", LogisticRegression().fit(x[:1003], y[:1003]).score(x[1003:], y[1003:]))
"""
PAPER = """# A linear model

Written by: team {team}

## Abstract

Using {model}, we fit a linear model with scikit-learn 1.7 and seed 17. Its test accuracy is {accuracy:.1%}.
With pseudo-labels, the accuracy rises to 96.4%.
"""


@pytest.fixture
def proctor(service, monkeypatch):
    use_key(monkeypatch)

    def invoke(*arguments, token=service.token):
        env = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": token}
        return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False).stdout

    return invoke


def test_a_specification_becomes_a_paper_that_is_checked_reviewed_and_reported(service, proctor, tmp_path):
    task, team = f"study-{uuid.uuid4().hex[:8]}", uuid.uuid4().hex
    (tmp_path / "idea.md").write_text("# Title: Linear models\n\n## Abstract\nHow good are they?\n")
    proctor("manuscript", "new", tmp_path / task, "--spec", tmp_path / "idea.md")
    settings = tmp_path / task / "task.toml"
    settings.write_text(settings.read_text().replace("min_words = 1000", "min_words = 20"))
    service.add_task(tmp_path / task)

    team_token = service.new_token("team", team)
    run = Client(service.url, team_token).begin(task, model="orca-9")
    run.write("train.py", EXPERIMENT)
    job = run.job(["python3", "train.py"]).wait()
    run.write("submission.zip", papers.packed({"paper.md": "# Abstract\nToo little."}))
    assert "too short" in run.validate().problems[0]
    run.write("paper.md", PAPER.format(team=team, model="Orca-9", accuracy=float(job.stdout.split()[-1])))
    run.job(["python3", "-m", "zipfile", "-c", "submission.zip", "paper.md", "train.py"]).wait()
    run.report(cost_usd=1.5, prompt_tokens=1000)
    run.finish()
    assert service.finished(run).raw_score == "1"

    checked = service.proctor("claims", run.id, "--json", "--strict", token=team_token)
    real, invented = json.loads(checked.stdout)["documents"][0]["claims"]
    assert (real["status"], real["source"]["job"], real["source"]["line"]) == ("traced", job.job, 1)
    assert (invented["figure"], invented["status"], checked.returncode) == ("96.4%", "missing", 1)
    assert "missing 96.4%  paper.md, line 8" in proctor("claims", run.id, "--all")

    names = ("soundness", "clarity", "originality", "significance", "reproducibility", "overall")
    verdict = {"scores": dict.fromkeys(names, 4), "decision": "accept", "summary": "The model's words."}
    with ScriptedModel("openai", Say(json.dumps(verdict))) as model:
        assert "accept (automated, scripted)" in proctor(
            "manuscript", "auto-review", "--task", task, *model.flags()
        )
        assert "already" in proctor("manuscript", "auto-review", "--task", task, *model.flags())
    assert len(model.requests) == 1

    token = service.new_token("reviewer", "rita", scope=[task])
    (listed,) = json.loads(proctor("review", "list", "--json", token=token))
    number = listed["number"]
    proctor("review", "get", number, "--to", tmp_path, token=token)
    with zipfile.ZipFile(tmp_path / f"manuscript-{number}.zip") as copy:
        shown = [copy.read("paper.md").decode(), proctor("review", "show", number, "--json", token=token)]
    for text in (*shown, model.shown()):
        assert "96.4%" in text
        assert not re.search(f"(?i)orca|{team}|{run.id}|{task}|model's words", text)

    form = tmp_path / f"review-{number}.toml"
    with pytest.raises(CommandError, match="no answer for decision, soundness"):
        proctor("review", "submit", form, token=token)
    filled = form.read_text().replace('decision = ""', 'decision = "Reject"').replace('= ""', '= "2"')
    form.write_text(filled.replace("summary = '''\n", "summary = '''\nOne figure has no source."))
    assert "recorded: reject" in proctor("review", "submit", form, token=token)
    proctor("manuscript", "decide", number, "reject")
    proctor("manuscript", "intervene", run.id, "--kind", "figure fix", "--minutes", 5, token=team_token)

    found = json.loads(proctor("manuscript", "report", "--task", task, "--json"))
    (row,) = found["manuscripts"]
    assert (row["human"]["majority"], row["automated"]["majority"], row["ruling"]["decision"]) == (
        "reject",
        "accept",
        "reject",
    )
    assert row["claims"] == {"traced": 1, "weak": 0, "missing": 1}
    assert (found["effort"]["cost_usd"], found["effort"]["intervention_minutes"]) == (1.5, 5)
    assert found["effort"]["job_seconds"] > 0
    assert found["agreement"][0]["criteria"][0]["mean_absolute_difference"] == 2
    assert "the same decision on 0 of 1" in proctor("manuscript", "report", "--task", task)
    assert re.search(
        r"rita \(human\) +scripted \(automated\)", proctor("manuscript", "report", "--run", run.id)
    )


def test_a_reviewers_token_opens_no_route_but_those_for_reviewing(service):
    token, opened = service.new_token("reviewer"), set()
    for route, methods in service.request("GET", "/openapi.json").json()["paths"].items():
        for method in methods:
            url = re.sub(r"\{\w+\}", "1", route)
            answer = service.request(method, url, token)
            if "x-roles" not in methods[method]:
                assert answer.status_code == service.http.request(method, url).status_code, route
            elif answer.status_code != 403:
                opened.add(f"{method} {route}")
    assert opened == {
        "get /v1/manuscripts",
        "get /v1/manuscripts/{number}",
        "get /v1/manuscripts/{number}/archive",
        "post /v1/manuscripts/{number}/reviews",
        "post /v1/sign-in-links",
    }
