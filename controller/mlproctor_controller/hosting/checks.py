"""What is checked of a request to host an agent, long before any clock starts."""

import math

from mlproctor._admin.hosting import Hosting
from mlproctor_catalog.format.task import Task
from mlproctor_controller.agents import registry as agent_registry
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import tiers
from mlproctor_controller.models import prices
from mlproctor_controller.models import registry as model_registry
from mlproctor_controller.runs import hosted
from mlproctor_controller.schemas.worker import HostedAgent
from mlproctor_controller.storage.tables import AgentVersion
from mlproctor_controller.storage.tables.models import Model
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import runtimes


def resolve(tx: Transaction, caller: Caller, hosting: Hosting) -> HostedAgent:
    """The agent's current version, if this caller may have it with this model and these limits."""
    version = agent_registry.find(tx, caller, hosting.agent)
    spec, model, apis = agent_registry.spec(version), None, []
    if hosting.model is not None:
        model = model_registry.find(tx, caller, hosting.model)
        model_registry.require_limits(model, hosting.limits)
        apis = model_registry.apis(model)
        if spec.apis and not set(spec.apis).intersection(apis):
            raise Refusal(
                Code.BAD_REQUEST,
                f"the agent {quoted(spec.id)} speaks the {' or '.join(spec.apis)} API, and the model "
                f"{quoted(hosting.model)} takes only {' or '.join(apis)}; the service does not translate "
                "between them, so choose another model or agent",
            )
    elif spec.apis:
        raise Refusal(
            Code.BAD_REQUEST, f"the agent {quoted(spec.id)} needs a model; name one from `proctor model list`"
        )
    return HostedAgent(
        spec=spec,
        sha256=version.sha256,
        manifest_sha256=version.manifest_sha256,
        model=hosting.model,
        model_id=model and model.id,
        model_apis=apis,
        limits=hosting.limits,
    )


def asked_for(agent: HostedAgent) -> Hosting:
    return Hosting(agent=agent.spec.id, model=agent.model, limits=agent.limits)


def model_of(tx: Transaction, caller: Caller, agent: HostedAgent) -> Model | None:
    """For a run that begins now. The model may have been given another key, price or grant since, and no more."""
    if agent.model is None:
        return None
    model, was = model_registry.find(tx, caller, agent.model), tx.session.get_one(Model, agent.model_id)
    if (model.url, model.api, model.upstream) != (was.url, was.api, was.upstream):
        raise Refusal(
            Code.CONFLICT,
            f"the name {quoted(agent.model)} has since been given to another model or endpoint; have an operator "
            "add it again as it was, or start afresh",
        )
    model_registry.require_limits(model, agent.limits)
    return model


def most_cost(tx: Transaction, agent: HostedAgent) -> float | None:
    """Of one run's model calls, in US dollars. None if its limits do not bound that."""
    if agent.model is None:
        return 0
    model, limits = tx.session.get_one(Model, agent.model_id), agent.limits
    by_tokens = None
    if limits.max_tokens is not None:
        highest_rate = max(prices.highest_rates(model, limits.max_tokens))
        by_tokens = prices.dollars(model, math.ceil(limits.max_tokens * highest_rate))
    return min((bound for bound in (limits.max_cost, by_tokens) if bound is not None), default=None)


def worker_fault(tx: Transaction, task: Task, agent: HostedAgent) -> str | None:
    """What the agent needs that none of the task's workers has. While there are none, it may wait for one."""
    try:
        agent_registry.require_fit(tx, tx.session.get_one(AgentVersion, agent.sha256), task)
    except Refusal as refusal:
        return str(refusal)
    runtime, name = runtimes.for_task(tx, task), quoted(agent.spec.id)
    if not agent.spec.image and (lack := runtimes.lacking(tx, task, agent.spec.runtime_needs)):
        return f"the agent {name} needs {lack}"
    known = tiers.with_runtime(tiers.recent_workers(tx, task.tier), task.tier, runtime)
    able = [node for node in known if hosted.can_host(node, task, runtime, agent, with_gpu=False)]
    if known and not able:
        lacks = sorted({lack for node in known if (lack := node.lack_for(agent.spec))})
        return f"the {task.tier} pool cannot run the agent {name}, which needs {'. Or it needs '.join(lacks)}"
    if able and hosted.holds_gpu(task, agent) and not any(node.gpus for node in able):
        return (
            f'the agent {name} has `gpu = "held"`, and no worker of the {task.tier} pool that can run it has a '
            "working GPU; add one, or choose a task with no GPU time"
        )
    return None
