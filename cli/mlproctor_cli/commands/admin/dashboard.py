"""`proctor dashboard` and `proctor leaderboard`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_scoring.audit.leaderboard import Division, Line


def dashboard(as_json: AsJson = False) -> None:
    """Print a link that signs one browser in to the dashboard, with your token's rights."""
    with connect() as admin:
        link = admin.dashboard.create_sign_in_link()
    url = admin.url + link.path
    if as_json:
        print_json({"url": url, "seconds": link.seconds})
    else:
        say(url)


def leaderboard(
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the leaderboard to this file as CSV.")
    ] = None,
    site: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write the released experiments as a static site, in a new or empty folder."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rank the closed experiments that your token may read; with no token, those that were released."""
    import io
    import zipfile

    from mlproctor_catalog.files.destination import require_vacant
    from mlproctor_cli.output.saving import save_text
    from mlproctor_scoring.audit.leaderboard import Leaderboard

    if site:
        require_vacant(site)
    with connect(public=True) as admin:
        if csv:
            save_text(csv, admin.dashboard.leaderboard_csv())
        if site:
            with zipfile.ZipFile(io.BytesIO(admin.dashboard.site())) as archive:
                archive.extractall(site)
        board = admin.dashboard.leaderboard(Leaderboard)
    if as_json:
        print_json(board)
    elif csv or site:
        say("Wrote " + " and ".join(str(each) for each in (csv, site and site / "index.html") if each))
    else:
        _print(board.divisions)


def _print(divisions: "list[Division]") -> None:
    from mlproctor_scoring.wording import counted

    if not divisions:
        say(
            "There is no closed experiment that you may read. `proctor experiment --help` says how to make and "
            "release one."
        )
    for at, division in enumerate(divisions):
        terms = f"{division.agent_mode} agents, {counted(len(division.tasks), 'task')}, {division.seeds_in_words()}"
        is_metered = any(line.model_usage for line in division.lines)
        say(
            "\n" * bool(at)
            + f"{division.track} track, protocol {division.protocol_sha256[:12]}; {terms}; group {division.short_id()}"
        )
        print_table(
            (
                "rank",
                "system",
                "team",
                "overall",
                "scored",
                "experiment",
                "agent",
                *("metered", "tokens") * is_metered,
            ),
            (
                (
                    *(line.rank, line.system, line.team),
                    None if line.overall is None else f"{line.overall:.2f}",
                    f"{line.coverage.scored} of {line.coverage.expected}",
                    line.experiment,
                    line.agent_mode + ", mixed" * (len(line.agents) > 1),
                    *_metered(line) * is_metered,
                )
                for line in division.lines
            ),
        )


def _metered(line: "Line") -> tuple[str | None, str | None]:
    from mlproctor_scoring.wording import dollars

    usage = line.model_usage
    return (dollars(usage.cost), f"{usage.input_tokens + usage.output_tokens:,}") if usage else (None, None)
