"""Storing a model in the service. Its files go the way of a task's."""

import hashlib
from collections.abc import Iterator

from mlproctor._admin.client import AdminClient
from mlproctor._admin.resource import unchecked
from mlproctor._admin.tasks import UploadRequest
from mlproctor._admin.weights import NewModel, WeightsChange, WeightsFile
from mlproctor_catalog.files.progress import Progress
from mlproctor_cli.services import uploads
from mlproctor_cli.services.weights.sources import LocalModel
from mlproctor_controller.schemas import frames


def add(admin: AdminClient, model: LocalModel, progress: Progress) -> WeightsChange:
    files = list(_hashed(model, progress))
    by_hash = {file.sha256: model.files[file.path] for file in files}
    missing = admin.tasks.plan_upload(unchecked(UploadRequest, files=list(by_hash))).missing
    for upload in uploads.in_requests(by_hash, missing, progress):
        admin.tasks.send_files(upload.body, upload.headers)
    return admin.weights.add(
        unchecked(NewModel, name=model.name, files=files, hub_names=model.hub_names, revision=model.revision)
    )


def _hashed(model: LocalModel, progress: Progress) -> Iterator[WeightsFile]:
    done, total = 0, sum(file.stat().st_size for file in model.files.values())
    for path, file in sorted(model.files.items()):
        digest, before = hashlib.sha256(), done
        with file.open("rb") as content:
            while chunk := content.read(frames.CHUNK):
                progress("hashing", done, total)
                digest.update(chunk)
                done += len(chunk)
        yield WeightsFile(path=path, sha256=digest.hexdigest(), size=done - before)
