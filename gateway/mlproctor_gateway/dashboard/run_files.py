"""A run's workspace, and the agent's two records with the claim check. A file is shown as text or not at all."""

from dataclasses import dataclass

from starlette.responses import Response

from mlproctor.operations import Area, EntryType, RunState
from mlproctor_controller.reviews import claim_check
from mlproctor_controller.runs import descriptions, workspaces
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import FileEntry
from mlproctor_controller.storage import freed, manifests
from mlproctor_controller.storage.blobs import Blobs
from mlproctor_controller.views import activity
from mlproctor_controller.views.paging import sliced
from mlproctor_gateway.dashboard.papers import readable
from mlproctor_gateway.dashboard.routing import READERS, Pages
from mlproctor_gateway.dashboard.runs import heading
from mlproctor_gateway.dashboard.visit import Visit, attachment
from mlproctor_gateway.http import transfers
from mlproctor_scoring.decoding import decode_start
from mlproctor_scoring.manuscripts.claims import Status

pages = Pages()

_SHOWN_BYTES = 64 * 1024
_CLAIMS = 50
_WORST_FIRST = (Status.MISSING, Status.WEAK, Status.TRACED)


@dataclass(frozen=True)
class Preview:
    text: str | None
    """None for a file that is not text."""
    whole: bool


@pages.get("/runs/{run}/files", READERS)
def browse(visit: Visit) -> Response:
    path = _path(visit)
    with visit.controller.read() as tx:
        run = activity.find_for_files(tx, visit.caller, visit.part("run"))
        entry = activity.entry(tx, run, path)
        page = activity.folder(tx, run, path, visit.number()) if entry.type is EntryType.DIRECTORY else None
        context = heading(tx, run) | {"path": path, "entry": entry, "page": page}
        shown = [file.entry for file in page.items] if page else [entry]
        gone = freed.times(tx, run.id, [each.sha256 for each in shown if each.sha256])
    preview = None if entry.sha256 in gone else _preview(visit.controller.blobs, entry)
    return visit.show("run_files.html", **context, preview=preview, freed=gone)


@pages.get("/runs/{run}/download", READERS)
def download(visit: Visit) -> Response:
    path = _path(visit)
    with visit.controller.read() as tx:
        file = workspaces.file(
            tx, activity.find_for_files(tx, visit.caller, visit.part("run")), Area.WORK, path
        )
    response = transfers.download(visit.controller.blobs, file, visit.request.headers.get("range", ""))
    response.headers.update(attachment(path.rpartition("/")[2]))
    return response


@pages.get("/runs/{run}/records", READERS, heavy=True)
def records(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        run = activity.find_for_files(tx, visit.caller, visit.part("run"))
        context, found = heading(tx, run), manifests.lookup(tx, run.id, list(descriptions.RECORDS))
    written = {
        name: _preview(visit.controller.blobs, found[name]) if name in found else None
        for name in descriptions.RECORDS
    }
    # A live run's check is made anew each time, so it waits to be asked for.
    wanted = run.state is RunState.FINISHED or visit.query("check")
    checked = readable(lambda: claim_check.check(visit.controller, visit.caller, run.id)) if wanted else None
    claims = [(each.name, claim) for each in (checked.documents if checked else ()) for claim in each.claims]
    claims.sort(key=lambda named: _WORST_FIRST.index(named[1].status))
    page = sliced(claims, visit.number(), _CLAIMS)
    return visit.show(
        "run_records.html", **context, written=written, asked=descriptions.RECORDS, checked=checked, page=page
    )


def _path(visit: Visit) -> str:
    return paths.locate(Area.WORK, visit.request.query_params.get("path", ""))[1]


def _preview(blobs: Blobs, entry: FileEntry) -> Preview | None:
    if entry.sha256 is None:
        return None
    whole = entry.size <= _SHOWN_BYTES
    data = b"".join(blobs.stream(entry.sha256, 0, min(entry.size, _SHOWN_BYTES)))
    return Preview(decode_start(data, whole=whole, windows=False), whole)
