"""What a service must hold for each operation of its OpenAPI document to have something to work on."""

import collections
import uuid

from mlproctor import Client
from mlproctor_cli.services.installation import install_papers, upload
from mlproctor_controller.storage.tables import Role
from tests.support import papers
from tests.support.distinct_tasks import write_distinct
from tests.support.files import sha256
from tests.support.literature import ask_for, collection
from tests.support.tasks import submission, taken_on_trust, write_manuscript_task, write_task

# No broker has an adapter for this platform, so what is submitted to it is soon blocked, and goes nowhere.
PLATFORM = "absent"
SETTINGS = {
    "lease_seconds": 86400,
    "starter_tasks": False,
    "platforms": f'["grader", "{PLATFORM}"]',
    "official_patience_seconds": 0.01,
}
PLAIN = {"seed": [17], "pool": ["easy"], "path": ["submission.csv", "", "train.csv"], "base64": ["eA=="]}


def unique():
    return uuid.uuid4().hex


class Scene:
    """`ids` are for generated requests to name, and to spoil. `stable` and the methods are for examples.

    Its own tokens, the real worker and the tasks that examples begin are kept out of generated requests' reach.
    """

    def __init__(self, service):
        self.service, self.team = service, unique()
        self.tokens = {role: service.new_token(role, self.team) for role in Role if role is not Role.RUN}
        self.client = Client(service.url, self.tokens[Role.TEAM])
        self.ids = collections.defaultdict(list, {name: list(values) for name, values in PLAIN.items()})
        self.ids |= {"team": [self.team], "token": [self.token()]}
        self._add_tasks()
        self._examine()
        self._write_a_paper()
        self._drain_the_worker()
        self.ids |= {name: [value] for name, value in self.held_job().items() if name != "run"}
        self.ids["kit"] = [self.post("/v1/kits", {"files": {n: {"base64": ""}}})["sha256"] for n in "ab"]
        self.ids |= {"suite": [self.challenge()["suite"]], "promotion": [self.promotion()]}
        self.ids["launch"] = [self.post("/v1/launches", self.launch())["id"]]
        self.stable = {name: values[0] for name, values in self.ids.items()} | {"area": "work"}

    def post(self, route, body=None, role=Role.TEAM):
        reply = self.service.request("POST", route, self.tokens[role], json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def token(self):
        return self.post("/v1/tokens", {"role": "auditor", "name": unique()}, Role.OPERATOR)["id"]

    def uploaded(self, name):
        """The request that would install a task whose files and answers have been sent."""
        folder = taken_on_trust(write_task(self.service.folder / unique(), name))
        return {
            "task": folder.task.model_dump(mode="json"),
            "admission": folder.admission.model_dump(mode="json"),
            "acknowledgement": upload(self.service.operator, folder),
        }

    def installed(self):
        return self.post("/v1/tasks", self.uploaded(unique()), Role.OPERATOR)

    def distinct_task(self):
        return self._install(write_distinct(self.service.folder))

    def live_run(self):
        run = self.client.begin(self.task)
        run.write("submission.csv", submission(4))
        return run

    def blocked_run(self):
        with self.service.operator.begin(self.official) as run:
            run.write("submission.csv", submission())
            assert run.evaluate().wait().state == "blocked"
        return run.id

    def experiment(self):
        return self.post("/v1/experiments", {"system": unique(), "tasks": [self.task]})["id"]

    def hosting(self):
        """No worker of the test's own runs images, so this agent never takes a slot or a job's turn."""
        self.post(
            "/v1/worker/report",
            self.node() | {"sandbox": "docker", "hosts_agents": True, "images": ["absent"], "stopped": True},
            Role.WORKER,
        )
        spec = {"id": "waits", "command": ["true"], "image": "absent"}
        return {"agent": self.post("/v1/agents", {"spec": spec, "files": []})["id"]}

    def launch(self):
        return {"task": self.task, "hosting": self.hosting(), "seed": 1, "wait_seconds": 60}

    def hosted_experiment(self):
        declaration = {"system": unique(), "tasks": [self.task], "hosting": self.hosting()}
        return self.post("/v1/experiments", declaration)["id"]

    def splits(self):
        return {"id": unique(), "reward": [self.reward], "promotion": [self.trial]}

    def challenge(self):
        champion, challenger = self.ids["kit"]
        suite = self.post("/v1/suites", self.splits())["id"]
        return {"suite": suite, "champion": champion, "challenger": challenger}

    def promotion(self, tried=False):
        promotion = self.post("/v1/promotions", self.challenge())["id"]
        for side in ("champion", "challenger") * tried:
            trial = {"task": self.trial, "seed": 17, "side": side}
            self.client.run(self.post(f"/v1/promotions/{promotion}/runs", trial)["run"]).finish()
        return promotion

    def node(self):
        return self._hardware | {"name": unique(), "boot": "1", "unenforced": []}

    def queued_job(self, **news):
        """With a worker of the test's own, which runs nothing."""
        self.post("/v1/worker/report", node := self.node() | news, Role.WORKER)
        return {"job": self.live_run().job(["true"]).job, "lease": unique(), "worker": node["name"]}

    def held_job(self, **news):
        queued = self.queued_job(**news)
        claim = {"lease": queued["lease"], "node": queued["worker"], "boot": "1", "wait": 20}
        held = self.post("/v1/worker/claim", claim, Role.WORKER)["assignment"]
        return queued | {"job": held["job"], "run": held["run"]}

    def _install(self, folder):
        return self.service.operator.install(taken_on_trust(folder))["id"]

    def _add_tasks(self):
        root = self.service.folder
        (file := root / "collection").write_bytes(collection())
        self.papers = install_papers(self.service.operator, "papers", file, sha256(collection())).sha256
        self.task = self._install(ask_for(write_distinct(root, memory_mib=128), self.papers))
        self.reward, self.trial, *spare = (self._install(write_distinct(root)) for _ in range(4))
        settings = write_distinct(root, official=True) / "task.toml"
        settings.write_text(settings.read_text().replace("kaggle", PLATFORM))
        self.official = self._install(settings.parent)
        self.ids["task"] = [self.service.new_task(memory_mib=128), *spare, self.installed()["id"]]

    def _examine(self):
        task = self.ids["task"][0]
        closed, going = (
            self.post("/v1/experiments", {"system": each, "tasks": [task]})["id"] for each in "ab"
        )
        with self.client.begin(task, experiment=closed) as run:
            run.write("submission.csv", submission(5))
            run.write("submission.csv", submission(3))
        self.post(f"/v1/experiments/{closed}/close")
        self.result = self.client.result(run.id)
        live = self.client.begin(task, experiment=going)
        live.write("submission.csv", submission(4))
        self.tokens[Role.RUN] = live.token
        self.ids |= {
            "experiment": [closed, going],
            "sha256": [self.result.artifact_sha256, self.result.snapshot_sha256],
            "evaluation": [live.evaluate().evaluation],
            "run": [run.id, live.id, live.id],
        }

    def _write_a_paper(self):
        task = self._install(write_manuscript_task(self.service.folder / "study", "study", min_words=20))
        with self.client.begin(task) as run:
            paper = f"# A\n\n## Abstract\n\n{papers.SETUP}\n"
            run.write("submission.zip", papers.packed({"paper.md": paper}))
        self.paper = run.id
        self.ids["task"].append(task)
        self.ids["run"].append(run.id)
        self.ids["number"] = [self.post("/v1/manuscripts", {"run": run.id}, Role.OPERATOR)[0]["number"]]

    def _drain_the_worker(self):
        """So no generated command is ever run."""
        (real, *_) = [each for each in self.service.operator.get("/v1/workers") if "embedded" in each["name"]]
        self.post(f"/v1/workers/{real['name']}/drain", {"draining": True}, Role.OPERATOR)
        self._hardware = {
            name: real[name] for name in ("pools", "hardware", "slots", "gpus", "sandbox", "runtime")
        }
