"""The stand-in's data sets and notebooks. A notebook's script really runs, in folders laid out as Kaggle's are."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.files import write_files
from tests.support.kaggle.server import USERNAME, Refusal


@dataclass
class Version:
    request: dict
    status: str = "COMPLETE"
    failure: str = ""
    log: str = ""
    outputs: dict | None = None
    looks: int = 0


class Notebooks:
    def __init__(self, server, submissions):
        self._submissions = submissions
        self.datasets = {}
        self.versions = {}
        self.endings = []
        """For each of the next versions, fields that replace a real run, such as {"status": "RUNNING"}."""
        self.nested_mounts = False
        """Kaggle has mounted inputs both as input/NAME and as input/KIND/.../NAME."""
        server.handlers |= {
            "CreateDataset": self._create_dataset,
            "GetDatasetStatus": self._dataset_status,
            "GetAcceleratorQuotaStatistics": lambda body: {},
            "SaveKernel": self._save,
            "GetKernel": self._get,
            "GetKernelSessionStatus": self._status,
            "ListKernelSessionOutput": self._output,
            "CreateCodeSubmission": self._submit,
        }

    def _create_dataset(self, body):
        name = f"{body['ownerSlug']}/{body['slug']}"
        if not 6 <= len(body["title"]) <= 50 or not 6 <= len(body["slug"]) <= 50:
            return {"status": "Error", "error": "The title and the slug must have 6 to 50 characters"}
        if name in self.datasets:
            return {"status": "Error", "error": f'The requested title "{body["title"]}" is already in use'}
        blobs = [self._submissions.whole_blob(each["token"]) for each in body["files"]]
        self.datasets[name] = {"request": body, "files": {b.name: b.content for b in blobs}, "looks": 0}
        return {"ref": name, "status": "Ok"}

    def _dataset_status(self, body):
        dataset = self.datasets.get(f"{body['ownerSlug']}/{body['datasetSlug']}")
        if dataset is None:
            raise Refusal(403, "Permission 'datasets.get' was denied")
        dataset["looks"] += 1
        return {"status": dataset.get("status", "READY" if dataset["looks"] > 1 else "BLOBS_RECEIVED")}

    def _save(self, body):
        owner, _, slug = body["slug"].partition("/")
        if owner != USERNAME or slug != body["newTitle"].lower().replace(" ", "-"):
            return {"error": "The title does not resolve to the slug"}
        if unready := [n for n in body["datasetDataSources"] if self.datasets.get(n, {}).get("looks", 0) < 2]:
            return {"invalidDatasetSources": unready}
        version = Version(body, **self.endings.pop(0)) if self.endings else self._run(body, hidden=False)
        self.versions.setdefault(slug, []).append(version)
        return {"ref": f"/code/{body['slug']}", "versionNumber": len(self.versions[slug])}

    def _of(self, body):
        if body["kernelSlug"] not in self.versions:
            raise Refusal(403, "Permission 'kernels.get' was denied")
        return self.versions[body["kernelSlug"]]

    def _get(self, body):
        versions = self._of(body)
        flags = {
            name: versions[-1].request.get(name, False)
            for name in ("isPrivate", "enableInternet", "enableGpu")
        }
        return {"metadata": {"currentVersionNumber": len(versions), **flags}}

    def _status(self, body):
        version = self._of(body)[-1]
        version.looks += 1
        return {"status": version.status, "failureMessage": version.failure} if version.looks > 1 else {}

    def _output(self, body):
        version = self._of(body)[-1]
        log = [{"stream_name": "stdout", "data": line} for line in version.log.splitlines(keepends=True)]
        return {"files": [{"fileName": name} for name in version.outputs or ()], "log": json.dumps(log)}

    def _submit(self, body):
        contest = self._submissions.open_contest(body)
        version = self._of(body)[body["kernelVersion"] - 1]
        if version.request.get("enableInternet", True):
            raise Refusal(400, "Submission not allowed:  Your Notebook cannot use internet access.")
        if version.status != "COMPLETE" or body["fileName"] not in (version.outputs or ()):
            raise Refusal(400, "Submission not allowed:  Did not find provided Notebook Output File.")

        def rerun():
            again = version if contest.hidden is None else self._run(version.request, hidden=True)
            if again.status != "COMPLETE":
                raise ValueError("Your notebook hit an unhandled error while rerunning your code.")
            return again.outputs[body["fileName"]]

        return self._submissions.enter(contest, body["submissionDescription"], rerun)

    def _run(self, request, *, hidden):
        mounts = {}
        for name in request["datasetDataSources"]:
            mounts[f"datasets/{name}"] = self.datasets[name]["files"]
        for name in request["competitionDataSources"]:
            contest = self._submissions.contests[name]
            mounts[f"competitions/{name}"] = contest.hidden if hidden else contest.data
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            for mount, files in mounts.items():
                folder = root / "input" / (mount if self.nested_mounts else mount.rpartition("/")[2])
                folder.mkdir(parents=True)
                write_files(folder, files)
            (working := root / "working").mkdir()
            (root / "script.py").write_text(request["text"])
            ended = subprocess.run(
                [sys.executable, root / "script.py"],
                cwd=working,
                env={name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {"TMPDIR": scratch},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=120,
                check=False,
            )
            kept = [file for file in working.iterdir() if file.is_file() and not file.is_symlink()]
            outputs = {file.name: file.read_bytes() for file in kept}
        return Version(request, "ERROR" if ended.returncode else "COMPLETE", "", ended.stdout, outputs)
