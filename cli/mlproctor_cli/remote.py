"""The SDK's client, with the routes that operators use."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import httpx

from mlproctor import BadArgument, Client, _transfers, _wire
from mlproctor_cli.output.errors import CommandError
from mlproctor_controller.schemas import frames

if TYPE_CHECKING:
    from mlproctor_catalog.format.folder import TaskFolder

segment = _wire.segment


class Remote(Client):
    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 600) -> None:
        if not (token or os.environ.get("PROCTOR_TOKEN", "")).strip():
            raise BadArgument(
                "PROCTOR_TOKEN is not set; paste the `export` line that `proctor serve` prints, "
                "or set it and PROCTOR_URL to what your operator gave you"
            )
        # These routes have no request ids, and a person would rather hear at once that the service is away.
        super().__init__(url, token, timeout=timeout, retry_seconds=0)

    @classmethod
    def for_public(cls) -> Self:
        """For routes that need no token. PROCTOR_TOKEN is sent if it is set, since it may show more."""
        if os.environ.get("PROCTOR_TOKEN", "").strip():
            return cls()
        remote = cls(token="unused")
        del remote._http.headers["Authorization"]
        return remote

    def get(self, route: str, **query: Any) -> Any:
        return self._json(
            "GET", route, params={name: value for name, value in query.items() if value is not None}
        )

    def post(self, route: str, body: object = None) -> Any:
        return self._json("POST", route, json=body)

    def put(self, route: str, body: object) -> Any:
        return self._json("PUT", route, json=body)

    def delete(self, route: str) -> Any:
        return self._json("DELETE", route)

    def install(self, folder: "TaskFolder") -> Any:
        """Send the public files to the gateway and the answers or judge straight to the grader, then the definition."""
        from mlproctor_cli.services.local_grader import admit_here

        task, admission = folder.task, folder.admission or admit_here(folder.root).admission
        if not admission.admitted:
            raise CommandError(f"{task.id} is not admitted: {'; '.join(admission.problems)}")
        plan = self.post(
            "/v1/task-uploads", {"files": list(folder.files), "answers_sha256": task.answers_sha256}
        )
        self._send_files(folder.files[sha256] for sha256 in plan["missing"])
        with folder.for_the_grader() as private:
            held = private and _send_answers(private, plan["answers_url"], plan["answers_grant"])
        documents = {"task": task.model_dump(mode="json"), "admission": admission.model_dump(mode="json")}
        return self.post("/v1/tasks", documents | {"acknowledgement": held})

    def install_starter(self, task: str) -> None:
        from mlproctor_catalog.admission.admit import admit
        from mlproctor_catalog.builders.starter import starter_folder

        report = admit(starter_folder(task))
        if not report.admitted or report.folder is None:
            raise CommandError(f"{task}: {'; '.join(report.problems)}")
        self.install(report.folder)

    def _send_files(self, files: Iterable[Path]) -> None:
        self._json("POST", "/v1/task-uploads/files", content=frames.pack_files(files))


def _send_answers(answers: Path, url: str, grant: str) -> str:
    if inside := os.environ.get("PROCTOR_GRADER_URL"):  # within a cluster, the grader has another address
        url = inside.rstrip("/") + url[url.rindex("/v1/answers/") :]
    try:
        with httpx.Client(**_wire.connection(url, grant, 600)) as http:
            headers = _transfers.length_header(answers)
            response = http.put(url, content=_transfers.chunks(answers, headers), headers=headers)
    except httpx.HTTPError as error:
        raise CommandError(
            f"the answers go straight to the grader, but {url} did not answer ({error})"
        ) from error
    if not response.is_success:
        raise CommandError(f"the grader refused the answers: {response.text[:300]}")
    return str(response.json()["acknowledgement"])
