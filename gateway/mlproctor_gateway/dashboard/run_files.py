"""A run's workspace, and the agent's two records with the claim check."""

from collections.abc import Callable
from urllib.parse import quote

from starlette.responses import Response

from mlproctor.operations import Area, EntryType, RunState
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.reviews import claim_check
from mlproctor_controller.runs import descriptions
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import Artifact, FileEntry
from mlproctor_controller.storage import freed, manifests
from mlproctor_controller.views import activity
from mlproctor_controller.views.paging import sliced
from mlproctor_gateway.dashboard.content import previews
from mlproctor_gateway.dashboard.manuscripts import readable
from mlproctor_gateway.dashboard.routing import READERS, Pages
from mlproctor_gateway.dashboard.runs import heading
from mlproctor_gateway.dashboard.visit import Visit, attachment
from mlproctor_gateway.http import transfers
from mlproctor_scoring.manuscripts.claims import Status

pages = Pages()

_CLAIMS = 50
_WORST_FIRST = (Status.MISSING, Status.WEAK, Status.TRACED)


@pages.get("/runs/{run}/files", READERS, heavy=True)
def browse(visit: Visit) -> Response:
    path, version = _path(visit), visit.number("version")
    with visit.controller.read() as tx:
        run = activity.find_for_files(tx, visit.caller, visit.part("run"))
        entry = activity.entry(tx, run, path, version)
        is_folder = entry.type is EntryType.DIRECTORY
        page = activity.folder(tx, run, path, visit.number(), version) if is_folder else None
        context = heading(tx, run) | {"path": path, "shown_version": version, "entry": entry, "page": page}
        shown = [file.entry for file in page.items] if page else [entry]
        gone = freed.times(tx, run.id, [each.sha256 for each in shown if each.sha256])
    preview = None if entry.sha256 in gone else _preview(visit, entry, path)
    address = _addresses(run.id, version)
    return visit.show("run_files.html", **context, preview=preview, freed=gone, file_address=address)


@pages.get("/runs/{run}/download", READERS)
def download(visit: Visit) -> Response:
    response = transfers.download(
        visit.controller.blobs, _file(visit), visit.request.headers.get("range", "")
    )
    response.headers.update(attachment(_path(visit).rpartition("/")[2]))
    return response


@pages.get("/runs/{run}/image", READERS)
def image(visit: Visit) -> Response:
    file = _file(visit)
    if (kind := previews.picture_type(visit.controller.blobs, file.sha256, file.size)) is None:
        raise Refusal(
            Code.BAD_REQUEST, "only a PNG, JPEG, GIF or WebP file is shown as a picture; download this one"
        )
    response = transfers.download(visit.controller.blobs, file, "")
    response.headers["Content-Type"] = kind
    return response


@pages.get("/runs/{run}/records", READERS, heavy=True)
def records(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        run = activity.find_for_files(tx, visit.caller, visit.part("run"))
        context, found = heading(tx, run), manifests.lookup(tx, run.id, list(descriptions.RECORDS))
    written = {
        name: _preview(visit, found[name], name) if name in found else None for name in descriptions.RECORDS
    }
    # A live run's check is made anew each time, so it waits to be asked for.
    wanted = run.state is RunState.FINISHED or visit.query("check")
    checked = readable(lambda: claim_check.check(visit.controller, visit.caller, run.id)) if wanted else None
    claims = [(each.name, claim) for each in (checked.documents if checked else ()) for claim in each.claims]
    claims.sort(key=lambda named: _WORST_FIRST.index(named[1].status))
    page = sliced(claims, visit.number(), _CLAIMS)
    context["file_address"] = _addresses(run.id, None)
    return visit.show(
        "run_records.html", **context, written=written, asked=descriptions.RECORDS, checked=checked, page=page
    )


def _path(visit: Visit) -> str:
    return paths.locate(Area.WORK, visit.request.query_params.get("path", ""))[1]


def _file(visit: Visit) -> Artifact:
    path = _path(visit)
    with visit.controller.read() as tx:
        run = activity.find_for_files(tx, visit.caller, visit.part("run"))
        entry = activity.entry(tx, run, path, visit.number("version"))
        if entry.sha256 is None:
            raise Refusal(Code.BAD_REQUEST, f"{quoted(path)} is a {entry.type}, and not a file")
        freed.require_kept(tx, run.id, entry.sha256, quoted(f"/work/{path}", 200))
    return Artifact(sha256=entry.sha256, size=entry.size)


def _addresses(run_id: str, version: int | None) -> Callable[[str, str], str]:
    then = "" if version is None else f"&version={version}"
    return lambda page, path: f"/runs/{run_id}/{page}?path={quote(path, safe='')}{then}"


def _preview(visit: Visit, entry: FileEntry, path: str) -> previews.Preview | None:
    if entry.sha256 is None:
        return None
    as_source = bool(visit.query("source"))
    return previews.of(visit.controller.blobs, entry.sha256, entry.size, path, as_source=as_source)
