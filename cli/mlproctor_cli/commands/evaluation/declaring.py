"""From what was asked for to experiments that the service is working through. The cheap checks come first."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from mlproctor._admin.agents import AgentSpec
from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import Declaration, ExperimentDetail, ExperimentState, Plan
from mlproctor._admin.hosting import Hosting, ModelApi, ModelLimits
from mlproctor._admin.models import GrantedModel
from mlproctor._admin.resource import unchecked
from mlproctor._errors import Refused
from mlproctor.operations import DEFAULT_SEED
from mlproctor_cli.commands.evaluation import concluding, folders, forecast
from mlproctor_cli.commands.evaluation.eval_options import SIDES, EvalOptions
from mlproctor_cli.commands.experiment import following
from mlproctor_cli.commands.run import hosting
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import agents
from mlproctor_cli.services.embedded import usual_models
from mlproctor_cli.services.embedded.on_demand import OnDemand
from mlproctor_cli.services.embedded.usual_models import Prices


@dataclass(frozen=True)
class _System:
    source: str
    agent: AgentSpec
    model: GrantedModel | None
    apis: tuple[ModelApi, ...]
    limits: ModelLimits


class Declarer:
    def __init__(
        self,
        client: AdminClient,
        service: OnDemand | None,
        options: EvalOptions,
        progress: Callable[[str], None],
    ) -> None:
        self._client, self._service, self._options, self._progress = client, service, options, progress
        self._tried: set[tuple[str, tuple[ModelApi, ...]]] = set()
        self._is_checked = False

    def declare(self) -> list[str]:
        """The experiments' ids. One that was declared before is resumed, and nothing of it is run twice."""
        found = self._declared() if self._options.agents else self._named(str(self._options.id))
        for experiment in found:
            if experiment.state is ExperimentState.OPEN:
                self._resume(experiment)
        return [each.id for each in found]

    def _named(self, given: str) -> list[ExperimentDetail]:
        alone = self._read(given)
        found = [alone] if alone else [each for side in SIDES if (each := self._read(given + side))]
        if not found:
            raise CommandError(f"there is no experiment {given}; to declare it, give --agent and --task too")
        for each in found:
            if each.hosting is None:
                raise CommandError(
                    f"{each.id} is external; resume it with `proctor experiment resume {each.id}`"
                )
            self._note_earlier(each)
        return found

    def _declared(self) -> list[ExperimentDetail]:
        options = self._options = replace(
            self._options, tasks=folders.installed(self._client, self._options.tasks, self._progress)
        )
        hosting.require_tasks(self._client, options.tasks)
        self._plan(self._declaration("unnamed"))
        systems = self._systems()
        if {each.agent.id for each in systems} - {each.id for each in self._client.agents.list()}:
            self._try_models(systems)  # before a download
        tasks = {task.id: task.task_sha256 for task in self._client.tasks.all()}
        wanted: list[tuple[Declaration, Iterator[str]]] = []
        for system, side in zip(systems, SIDES if len(systems) > 1 else [""], strict=True):
            agent, model = hosting.add(self._client, system.source), system.model
            asked = Hosting(agent=agent.id, model=model and model.name, limits=system.limits)
            declaration = self._declaration("+".join(filter(None, (agent.id, asked.model)))[:200], asked)
            content = (agent.sha256, model and (model.endpoint, model.upstream), asked.model_dump_json())
            content_ids = _ids(declaration, repr((content, [tasks[each] for each in declaration.tasks])))
            wanted.append((declaration, iter([options.id + side]) if options.id else content_ids))
        declarations = [declaration for declaration, _ in wanted]
        return [self._declare(*each, lambda: self._check(systems, declarations)) for each in wanted]

    def _declaration(self, system: str, asked: Hosting | None = None) -> Declaration:
        """Sorted, so that the order of the options makes no other experiment."""
        return unchecked(
            Declaration,
            system=system,
            profile={"agent": asked.agent} | ({"model": asked.model} if asked.model else {}) if asked else {},
            tasks=sorted(self._options.tasks),
            seeds=sorted(self._options.seeds) or [DEFAULT_SEED],
            hosting=asked,
            parallel=self._options.parallel if asked else None,
        )

    def _systems(self) -> list[_System]:
        options = self._options
        known = {name: agents.describe(self._client, name) for name in options.agents}
        if len({each.spec.id for each in known.values()}) < len(known):
            raise CommandError("the two agents have the same id; change the id in one agent.toml")
        models = {
            name: self._model(name, [known[agent].spec for agent, its in options.systems if its == name])
            for name in options.models
        }
        systems = []
        for source, name in options.systems:
            spec, model = known[source].spec, None if name is None else models[name]
            apis = hosting.spoken_apis(spec, model)
            systems.append(_System(source, spec, model, apis, self._limits(model)))
        return systems

    def _model(self, name: str, users: list[AgentSpec]) -> GrantedModel:
        if self._service:
            vendor = usual_models.vendor_of(name, users)
            usual_models.ensure(
                self._client, self._service.presence.folder, name, vendor, self._options.prices
            )
        elif self._options.prices != Prices():
            raise CommandError(
                "prices cannot be given here when PROCTOR_URL is set; that service's operator sets them with "
                "`proctor model add`"
            )
        return self._client.models.read(name)

    def _limits(self, model: GrantedModel | None) -> ModelLimits:
        given = self._options.limits
        if model is None:
            return given
        hosting.require_price(model, given)
        if given.max_cost is None and given.max_tokens is None:
            name = "max_cost" if model.prices else "max_tokens"
            return given.model_copy(update={name: getattr(self._options.usual_limits, name)})
        return given

    def _declare(
        self, declaration: Declaration, ids: Iterator[str], check: Callable[[], None]
    ) -> ExperimentDetail:
        """A generated id is passed over if its experiment was abandoned, or is another team's."""
        is_generated = self._options.id is None
        while True:
            earlier = self._read(candidate := next(ids))
            if earlier and earlier.state is ExperimentState.ABANDONED and is_generated:
                continue
            if earlier is None:
                check()
            try:
                found = self._client.experiments.declare(declaration.model_copy(update={"id": candidate}))
            except Refused as refusal:
                if is_generated and refusal.code == "conflict" and "is taken" in refusal.message:
                    continue
                raise
            if earlier:
                self._note_earlier(found)
            else:
                self._progress(f"Declared {found.id}")
            return found

    def _check(self, systems: list[_System], declarations: list[Declaration]) -> None:
        """Both sides of a comparison are checked before either is declared."""
        if self._is_checked:
            return
        plans = [self._plan(each) for each in declarations]
        self._try_models(systems)
        tasks = [task for task in self._client.tasks.all() if task.id in self._options.tasks]
        for line in forecast.lines(declarations, plans, tasks, self._options.limits):
            self._progress(line)
        still_open = (
            each.id for each in self._client.experiments.all() if each.state is ExperimentState.OPEN
        )
        for other in filter(None, map(self._read, still_open)):
            if other.hosting and other.hosting.model and not other.stuck:
                self._progress(
                    f"Warning: {other.id} is still running, and spending too. "
                    f"To end it: {concluding.abandon_command(other.id, self._service)}"
                )
        self._is_checked = True

    def _plan(self, declaration: Declaration) -> Plan:
        plan = self._client.experiments.plan(declaration)
        if plan.blockers:
            raise CommandError(f"nothing was begun, because: {'; '.join(plan.blockers)}")
        return plan

    def _resume(self, experiment: ExperimentDetail) -> None:
        """A service that has just started may lack the key that the last one had, and its runs would only lose time."""
        service = self._service
        if following.is_held_up(experiment) or (service and service.was_started):
            try:
                for name, apis in following.model_to_try(self._client, experiment):
                    self._try(name, apis)
            except CommandError:
                if service and service.was_started:
                    service.presence.stop()
                raise
        following.resume(self._client, experiment, self._options.parallel, self._progress)

    def _try_models(self, systems: list[_System]) -> None:
        for each in systems:
            if each.model:
                self._try(each.model.name, each.apis)

    def _try(self, name: str, apis: tuple[ModelApi, ...]) -> None:
        if (name, apis) in self._tried:
            return
        self._tried.add((name, apis))
        if (service := self._service) is None:
            hosting.try_model(self._client, name, apis, self._progress)
            return
        model = next(each for each in self._client.models.listing() if each.name == name)
        if service.was_started:
            usual_models.require_key_of(model)
        try:
            hosting.try_model(self._client, name, apis, self._progress)
        except CommandError as error:
            older = (
                ". The service still uses the keys that it was started with; to use this shell's keys, first "
                f"run `{service.stop_command}`"
            )
            told = usual_models.in_usual_words(str(error), model)
            raise CommandError(told + older * (not service.was_started)) from None

    def _note_earlier(self, experiment: ExperimentDetail) -> None:
        if experiment.state is ExperimentState.OPEN:
            self._progress(f"Resuming {experiment.id}")
        else:
            self._progress(f"{experiment.id} is already {experiment.state}; to run it again, give a new --id")

    def _read(self, experiment: str) -> ExperimentDetail | None:
        try:
            return self._client.experiments.read(experiment)
        except Refused as refusal:
            if refusal.code == "not_found":
                return None
            raise


def _ids(declaration: Declaration, content: str) -> Iterator[str]:
    """The same command gives the same ones, which is how it finds its experiment again."""
    digest = hashlib.sha256(f"{content} {declaration.seeds}".encode()).hexdigest()[:8]
    first = f"{re.sub(r'[^A-Za-z0-9._-]+', '-', declaration.system)[:100]}-{digest}"
    return itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
