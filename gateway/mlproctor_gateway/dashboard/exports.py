"""The leaderboard as CSV, as JSON, and as a static site of what was released."""

import csv
import io
import json
import tempfile
import zipfile
from collections.abc import Iterable, Iterator

from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from mlproctor_controller.audit import receipts
from mlproctor_controller.limits import MIB
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.views import leaderboard
from mlproctor_controller.views.paging import Page
from mlproctor_gateway.dashboard import assets, evidence, formats, rendering, standings
from mlproctor_gateway.dashboard.links import SiteLinks
from mlproctor_gateway.dashboard.visit import attachment
from mlproctor_scoring.audit.leaderboard import Division, Leaderboard, Line
from mlproctor_scoring.audit.metered import Metered
from mlproctor_scoring.spec import Tier
from mlproctor_scoring.wording import inert

_COLUMNS = (
    *("track", "protocol_sha256", "division", "rank", "system", "team", "experiment", "models"),
    *("overall", *Tier, "tasks_low", "tasks_high", "seeds_low", "seeds_high"),
    *("expected_runs", "scored_runs", "reruns", "outside_runs", "submissions"),
    *("hardware", "cpu_hours", "gpu_hours", "self_reported_cost_usd"),
    *("unranked_because", "released", "closed_at", "agent_mode"),
    *("metered_cost_usd", "metered_calls", "metered_input_tokens", "metered_output_tokens"),
    *("answering_models", "name", "tasks", "seeds"),
)


def json_of(divisions: Iterable[Division]) -> str:
    return Leaderboard(divisions=list(divisions)).model_dump_json(indent=1) + "\n"


def csv_of(divisions: Iterable[Division]) -> str:
    """With the mark by which a spreadsheet knows UTF-8."""
    divisions, text = list(divisions), io.StringIO()
    names = standings.names_of(line for division in divisions for line in division.lines)
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for division in divisions:
        for line in division.lines:
            cells = _cells(division, line, names[line.experiment])
            writer.writerow(inert(cell) if isinstance(cell, str) else cell for cell in cells)
    return "\N{BYTE ORDER MARK}" + text.getvalue()


def site(controller: Controller) -> Response:
    """A zip of one folder, which needs no server. It is what a stranger would see, whoever asks."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _site_files(controller):
            archive.writestr(name, content)
    headers = attachment("leaderboard.zip") | {"Content-Length": str(file.tell())}
    file.seek(0)
    chunks = iter(lambda: file.read(MIB), b"")
    return StreamingResponse(chunks, 200, headers, "application/zip", BackgroundTask(file.close))


def _site_files(controller: Controller) -> Iterator[tuple[str, str | bytes]]:
    divisions = list(leaderboard.whole(controller, None))
    names = list(dict.fromkeys(line.experiment for division in divisions for line in division.lines))
    links = SiteLinks(names)

    def page(template: str, **context: object) -> str:
        return rendering.render(template, visit=None, links=links, **context)

    yield from ((name, assets.content(name)) for name in assets.TYPES)
    yield links.home, page("leaderboard.html", page=Page(divisions, None), whole=True)
    yield links.csv, csv_of(divisions)
    yield links.json, json_of(divisions)
    for name in names:
        listed = evidence.of_experiment(controller, None, name)
        yield (
            links.receipts(name),
            page("receipts.html", **vars(listed), page=Page(listed.squares, None), tier=""),
        )
        yield links.bundle(name), json.dumps(receipts.bundle(controller, None, name))
        for each in (each for square in listed.squares for each in square.tries):
            checked = evidence.of_run(controller, None, each.run.id, None)
            yield links.receipt(each.run.id), page("receipt.html", **vars(checked))
            yield links.receipt_file(each.run.id), json.dumps(checked.document)
    yield links.key, "".join(f"{key}\n" for key in evidence.own_keys(controller))


def _cells(division: Division, line: Line, name: str) -> list[object]:
    return [
        *(line.track, line.protocol_sha256, division.id, line.rank, line.system, line.team, line.experiment),
        "; ".join(" ".join(filter(None, (each.model, each.effort))) for each in line.models),
        line.overall,
        *(line.tier_means.get(tier) for tier in Tier),
        *(line.task_interval.bounds or (None, None)),
        *(line.seed_interval.bounds or (None, None)),
        *(line.coverage.expected, line.coverage.scored, line.coverage.reruns),
        *(line.feedback.outside_runs, line.feedback.submissions),
        "; ".join(f"{each.cpu_model}, {formats.machine(each)}" for each in line.hardware),
        *(line.resources.cpu_hours, line.resources.gpu_hours, line.self_reported_cost_usd),
        "; ".join(line.unranked_because),
        str(line.released).lower(),
        line.closed_at and line.closed_at.isoformat(),
        line.agent_mode,
        *(_metered(line.model_usage) if line.model_usage else [None] * 5),
        *(name, "; ".join(line.tasks), "; ".join(map(str, sorted(line.seeds)))),
    ]


def _metered(usage: Metered) -> list[object]:
    return [usage.cost, usage.calls, usage.input_tokens, usage.output_tokens, "; ".join(usage.models)]
