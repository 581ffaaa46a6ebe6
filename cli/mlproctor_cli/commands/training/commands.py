"""`proctor rollout` and `proctor improve`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.run import hosting
from mlproctor_cli.commands.run.agent_options import AgentOptions, takes_agent
from mlproctor_cli.commands.run.confining import confinement_for
from mlproctor_cli.commands.run.supervising import reporting, supervising
from mlproctor_cli.commands.training.records import listed, print_promotion
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.client import AdminClient
    from mlproctor.agents import Settings
    from mlproctor_runner.agents.pool import AgentPool
    from mlproctor_runner.training.hosted_rollouts import HostedPlayer
    from mlproctor_runner.training.proposers import Proposer

app = typer.Typer()

_Episodes = Annotated[
    int,
    typer.Option(
        "--episodes",
        "-k",
        metavar="K",
        min=1,
        max=1024,
        help="How many episodes to play for each reward task and seed.",
    ),
]
_Parallel = Annotated[
    int, typer.Option(metavar="N", min=1, max=256, help="How many runs may be live at once.")
]


@app.command()
@takes_agent
def rollout(
    *,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="The folder for episodes.jsonl. Give the same folder again to resume."
        ),
    ],
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID", help="A task to play. Can be repeated. Default: the suite's reward tasks."
        ),
    ] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="ID", help="The training suite whose split the runs must follow.")
    ] = None,
    episodes: _Episodes = 4,
    seed: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N",
            help="A seed. Each task and seed makes one group of episodes. Can be repeated.",
            show_default="17",
        ),
    ] = None,
    scale: Annotated[
        bool, typer.Option(help="Divide advantages by their group's standard deviation.")
    ] = True,
    parallel: _Parallel = 2,
    agent: AgentOptions,
    as_json: AsJson = False,
) -> None:
    """Play K episodes of each task, and write them with rewards, advantages and transcripts, for GRPO."""
    from mlproctor.operations import DEFAULT_SEED
    from mlproctor.training import Kit
    from mlproctor_runner.training import hosted_rollouts
    from mlproctor_runner.training.rollouts import Rollout, roll_out
    from mlproctor_scoring.audit.promotion import Decision, Rule

    if not listed(task) and suite is None:
        raise CommandError("name the tasks with --task, or a suite with --suite")

    def plan(client: "AdminClient") -> Rollout:
        tasks = listed(task) or client.training(Rule, Decision).suite(str(suite)).reward
        if not tasks:
            raise CommandError(f"the suite {suite} has no reward tasks")
        return Rollout(
            list(dict.fromkeys(tasks)), list(dict.fromkeys(seed or [DEFAULT_SEED])), episodes, suite
        )

    with _hosted_player(agent, parallel) as player:
        summary = hosted_rollouts.roll_out(player, plan(player.client), out, scale=scale) if player else None
    if summary is None:
        argv, settings = agent.resolve()
        kit = Kit.read(settings.kit) if settings.kit else None
        _require_apart(out, settings.kit)
        with _playing(agent, argv, settings, parallel) as pool:
            summary = roll_out(pool, plan(pool.client), kit, out, scale=scale)
    if as_json:
        print_json(dataclasses.asdict(summary))
        return
    rows = (
        [each.task, each.seed, _reward(each.mean_reward), " ".join(map(_reward, each.rewards))]
        for each in summary.groups
    )
    print_table(["TASK", "SEED", "MEAN", "REWARDS"], rows)
    say(f"Wrote {summary.file}")


@app.command()
@takes_agent
def improve(
    suite: Annotated[
        str,
        typer.Argument(
            metavar="SUITE",
            help="The training suite, which gives the tasks, the seeds and the rule for promotions.",
        ),
    ],
    *,
    propose_cmd: Annotated[
        str | None,
        typer.Option(
            metavar="CMD",
            help="A command that reads PROCTOR_FEEDBACK and edits the kit at PROCTOR_KIT. By default, --model "
            "proposes the edits.",
        ),
    ] = None,
    challenger: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Try this kit as the challenger, instead of proposing one."),
    ] = None,
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="How many more challengers to try.")] = 1,
    episodes: _Episodes = 2,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder for each round's rollout. Give the same folder again to resume.",
            show_default="improve-SUITE",
        ),
    ] = None,
    parallel: _Parallel = 2,
    agent: AgentOptions,
    as_json: AsJson = False,
) -> None:
    """Improve an agent's kit by proposing changes, and keeping those that pass the suite's rule.

    The best kit so far is the champion, and each new one is a challenger. --kit gives the first champion.
    """
    from mlproctor.training import Kit
    from mlproctor_runner.training.loop import Loop
    from mlproctor_runner.training.proposers import Proposal

    if challenger and (propose_cmd is not None or rounds > 1):
        raise CommandError("--challenger tries only that kit; leave out --propose-cmd and --rounds")
    argv, settings = agent.resolve()
    if not challenger and propose_cmd is None and settings.model is None:
        raise CommandError(
            "say who proposes challengers: --model NAME, --propose-cmd CMD or --challenger DIR"
        )
    first = Kit.read(settings.kit) if settings.kit else None
    entered = Proposal(Kit.read(challenger), "") if challenger else None
    folder = out or Path(f"improve-{suite}")
    _require_apart(folder, settings.kit)
    played = []
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(_playing(agent, argv, settings, parallel))
        source = entered or _proposer(stack, pool, propose_cmd, settings, unconfined=agent.unconfined)
        loop = Loop(pool, suite, first, folder)
        for promotion in (
            loop.enter(source) if isinstance(source, Proposal) else loop.run(source, rounds, episodes)
        ):
            played.append(promotion)
            if not as_json:
                print_promotion(promotion)
                say()
    if not played:
        raise CommandError("no challenger was proposed that could be tried, so the champion stays")
    if as_json:
        print_json({"suite": suite, "champion": loop.champion.sha256, "promotions": played})
    else:
        say(f"The champion: proctor kit get {loop.champion.sha256} DIR")


@contextlib.contextmanager
def _playing(
    agent: AgentOptions, argv: list[str], settings: "Settings", parallel: int
) -> Iterator["AgentPool"]:
    from mlproctor_runner.agents.pool import AgentPool
    from mlproctor_runner.errors import RESUME

    with supervising(
        argv, settings, f"The clocks of live runs keep running; {RESUME}", unconfined=agent.unconfined
    ) as supervisor:
        agent.require_model(settings)
        yield AgentPool(supervisor, parallel)


@contextlib.contextmanager
def _hosted_player(agent: AgentOptions, parallel: int) -> Iterator["HostedPlayer | None"]:
    from mlproctor_runner.agents.client import PatientClient
    from mlproctor_runner.errors import RESUME
    from mlproctor_runner.training.hosted_rollouts import HostedPlayer

    if not hosting.may_be_hosted(agent):
        yield None
        return
    with (
        reporting(f"The episodes that were launched will continue; {RESUME}") as progress,
        PatientClient(progress) as client,
    ):
        if found := hosting.hosted(client, agent, progress):
            progress(f"The service hosts {found.agent.id}")
        yield found and HostedPlayer(client, found.hosting, found.agent.sha256, parallel, progress)


def _proposer(
    stack: contextlib.ExitStack,
    pool: "AgentPool",
    command: str | None,
    settings: "Settings",
    *,
    unconfined: bool,
) -> "Proposer":
    from mlproctor_runner.agents import command as agent_command
    from mlproctor_runner.errors import RunnerError
    from mlproctor_runner.training import proposers

    if command is None:
        return proposers.by_model(stack.enter_context(settings.chat(pool.progress)), settings.reply_tokens)
    try:
        argv = agent_command.choose(None, command)
    except RunnerError as error:
        raise CommandError(str(error).replace("--agent-cmd", "--propose-cmd")) from None
    return proposers.by_command(argv, pool.progress, confinement_for(argv, unconfined=unconfined))


def _require_apart(out: Path, kit: Path | None) -> None:
    if kit and out.resolve().is_relative_to(kit.resolve()):
        raise CommandError(f"{out} lies in the kit, and would become part of it; name another --out")


def _reward(value: float | None) -> str:
    return "masked" if value is None else f"{value:.4f}"
