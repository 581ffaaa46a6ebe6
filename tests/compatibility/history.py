"""A little of everything that a service stores, made through its commands and its API."""

import json

from mlproctor import Client
from mlproctor._terms import SHELL
from tests.compatibility import hosted_history, workstation_history
from tests.support.papers import packed
from tests.support.tasks import SECRET, submission, write_judged_task, write_manuscript_task, write_task

MONTH = 30 * 24 * 3600
CRITERIA = ("soundness", "clarity", "originality", "significance", "reproducibility", "overall")


class History:
    def __init__(self, service, out):
        self.service, self.out, self.folder = service, out, service.folder
        self.tokens, self.runs = {"operator": service.token}, {}
        self._shown = []

    def make(self):
        self._tokens()
        self._tasks()
        self._experiment()
        self._judged_runs()
        self._review()
        self._amendments()
        self._shown += hosted_history.opened_experiment(self)
        self._shown += workstation_history.equipped_run(self)
        self._shown += hosted_history.waiting_launch(self)
        self._live_runs()

    def routes(self):
        """What later releases must answer as this one does."""
        entries = len(self.service.operator.get("/v1/audit/entries", limit=1000)["entries"])
        yield from (
            "/v1/tasks",
            "/v1/task-admissions",
            "/v1/audit/keys",
            f"/v1/audit/entries?limit={entries - 1}",
        )
        yield from ("/v1/experiments/first", "/v1/experiments/first/report", "/v1/suites/practice")
        yield from (
            f"/v1/kits/{self.kit}",
            f"/v1/manuscripts/{self.number}",
            "/v1/manuscript-report?task=study",
        )
        yield f"/v1/runs/{self.runs['scored']}/attempts"
        yield f"/v1/runs/{self.runs['paper']}/interventions"
        yield f"/v1/runs/{self.runs['scored']}/files/data/train.csv"
        yield f"/v1/runs/{self.runs['live']}/files/work/notes.txt"
        for name in ("scored", "failed", "judged", "paper", "hosted", "equipped"):
            run = self.runs[name]
            yield from (f"/v1/runs/{run}/result", f"/v1/runs/{run}/trajectory?format=jsonl")
            yield from (f"/v1/audit/runs/{run}/trajectory", f"/v1/audit/runs/{run}/workspace")
        yield from self._shown
        scored = self.service.operator.result(self.runs["scored"])
        yield f"/v1/audit/artifacts/{scored.artifact_sha256}"
        yield f"/v1/audit/snapshots/{scored.snapshot_sha256}"

    def proctor(self, *arguments, token=None):
        ended = self.service.proctor(*arguments, token=token)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def begin(self, name, task, **options):
        begun = Client(self.service.url, self.tokens["team"]).begin(task, model="script", **options)
        self.runs[name], self.tokens[name] = begun.id, begun.token
        return Client(self.service.url, begun.token).run(begun.id)

    def _tokens(self):
        for role in ("team", "auditor", "reviewer"):
            self.tokens[role] = self.service.new_token(role, f"fixture-{role}")
        revoked = self.service.operator.post("/v1/tokens", {"role": "team", "name": "former"})
        self.tokens["revoked"] = revoked["token"]
        self.proctor("token", "revoke", revoked["id"])
        self.proctor("team", "quota", "fixture-team", "--live-runs", 20)

    def _tasks(self):
        for folder in (
            write_task(self.folder / "prices", "prices", wall_seconds=MONTH),
            write_judged_task(self.folder / "guess", "guess", board=True),
            write_manuscript_task(self.folder / "study", "study", min_words=5),
        ):
            self.proctor("task", "add", folder)
        self.proctor("task", "new", self.folder / "spare")
        self.proctor("task", "add", self.folder / "spare")

    def _experiment(self):
        team = self.tokens["team"]
        self.proctor(
            "experiment",
            "declare",
            "--id",
            "first",
            "--system",
            "script",
            "--task",
            "prices",
            "--seeds",
            17,
            18,
            token=team,
        )
        with self.begin("scored", "prices", experiment="first", seed=17) as run:
            run.write("submission.csv", submission(15.5))
            run.write("submission.csv", submission(12.5))
            run.evaluate().wait()
            run.write("better é.csv", submission(4.5))
            run.job(["sh", "-c", "mv better*.csv submission.csv; ln -s /data data; echo moved"]).wait()
            run.report(reasoning="The second file is closer.", prompt_tokens=10)
        with self.begin("failed", "prices", experiment="first", seed=18) as run:
            run.write("submission.csv", "id,y\n")
            run.evaluate().wait()
        self.proctor("experiment", "close", "first", token=team)
        self.proctor("experiment", "attempts", "first", "--score", token=team)
        self.proctor("audit", "receipt", self.runs["scored"], "--out", self.out / "receipt.json")

    def _judged_runs(self):
        with self.begin("judged", "guess") as run:
            run.write("guess.txt", str(SECRET + 3))
        team = self.tokens["team"]
        splits = ("--reward", "prices", "--promotion", "guess", "--final", "spare")
        self.proctor("training-suite", "declare", "practice", *splits, token=team)
        for name, error in (("champion", 15), ("challenger", 5)):
            (code := self.folder / name / "code").mkdir(parents=True)
            (code / "run.sh").write_text(f"echo {SECRET + error} > guess.txt\n")
        kits = ("--kit", self.folder / "champion", "--challenger", self.folder / "challenger")
        self.proctor(
            "improve", "practice", *kits, "--agent", "control", "--out", self.folder / "rounds", token=team
        )
        self.kit = self.proctor("kit", "add", self.folder / "challenger", token=team).strip()

    def _review(self):
        with self.begin("paper", "study") as run:
            paper = "# Depth\n\n## Abstract\n\nThis paper is only a fixture, and finds nothing.\n"
            run.write("submission.zip", packed({"paper.md": paper, "train.py": "print(1)\n"}))
        self.service.operator.post(f"/v1/runs/{run.id}/interventions", {"kind": "other", "minutes": 2})
        self.proctor("manuscript", "enrol", "--task", "study")
        (listed,) = json.loads(self.proctor("review", "list", "--json", token=self.tokens["reviewer"]))
        self.number = listed["number"]
        review = {
            "scores": dict.fromkeys(CRITERIA, 1),
            "decision": "reject",
            "summary": "Written by a script.",
        }
        route = f"/v1/manuscripts/{self.number}/reviews"
        self.service.request("POST", route, self.tokens["reviewer"], json=review).raise_for_status()
        self.proctor("manuscript", "decide", self.number, "reject")

    def _amendments(self):
        """So the receipt is under an old key and an old board, and the bundle under new ones."""
        board = self.folder / "prices/private/reference.csv"
        board.write_text(board.read_text() + "".join(f"late-{score},{score}\n" for score in range(21, 26)))
        self.proctor("task", "correct", "prices", board, "--reason", "Five systems were missing.")
        self.proctor("task", "withdraw", "spare", "--reason", "It was only an example.")
        self.proctor("audit", "rotate-key")
        self.proctor("experiment", "export", "first", "--out", self.out / "bundle.json")
        (self.out / "log.key").write_text(self.proctor("audit", "key", "--all"))

    def _live_runs(self):
        """A day later, one still has time and a slot, and the other's deadline has passed."""
        run = self.begin("live", "prices")
        run.write("submission.csv", submission(10.5))
        run.evaluate().wait()
        run.write("next.csv", submission(5.5))
        run.job(["sh", "-c", "echo halfway > notes.txt"]).wait()
        run.job(["bash", "-c", "cd /data; export WORD=kept", SHELL]).wait()
        self.begin("overdue", "guess").write("guess.txt", str(SECRET + 7))
