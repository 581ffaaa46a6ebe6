"""A run's limits on cost, tokens and calls, which hold however many brokers carry its calls at once.

    reserve ──▶ in flight ──settle──▶ charged and recorded
                  │   ▲
                  renew              A call that is not renewed expires, and is settled as `lost`.

The most that a call may use is held before it is sent. A meter's lock is taken after its run's, and before its calls'.

Reserving and settling lock the meter and not the run, so calls do not wait for the run's jobs.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

import sqlalchemy as sa

from mlproctor._admin.hosting import ModelApi, ModelLimits
from mlproctor.results import ModelUsage
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.lost_time import heartbeat
from mlproctor_controller.models import calls, outages, outcomes, prices, registry
from mlproctor_controller.models.outcomes import Ending, Outcome
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.storage.tables.models import CallInFlight, Meter, Model
from mlproctor_controller.storage.transaction import Transaction, new_id

LEASE_SECONDS = 20
RENEW_SECONDS = 5
LEAST_OUTPUT = 16  # Responses takes no lower limit
USUAL_OUTPUT = 16_384
"""Every current vendor takes this limit, and few replies need more."""
LONGEST_OUTPUT = 128_000
"""What a reply with no limit is taken to reach at most, unless the operator has said."""
MOST_NAMES = 16

_OF_RUN = (
    sa.select(Meter, Model, Run)
    .join(Model, Model.id == Meter.model_id)
    .join(Run, Run.id == Meter.run_id)
    .where(Meter.run_id == sa.bindparam("run"))
    .execution_options(populate_existing=True)
)
_LOCKED = _OF_RUN.with_for_update(of=Meter)
# Skipping those that are being settled, so that renewing waits for no lock.
_RENEWABLE = sa.select(CallInFlight.id).where(among(CallInFlight.id, "ids")).with_for_update(skip_locked=True)
_RENEW = sa.update(CallInFlight).where(CallInFlight.id.in_(_RENEWABLE)).values(due_at=sa.bindparam("due"))
LAPSED = sa.select(CallInFlight.id).where(CallInFlight.due_at <= sa.bindparam("now"))


class BudgetSpent(Refusal):
    """The call would not fit even with no other in flight. Raising it rolls back, so follow it with `note_spent`."""

    def __init__(self, run_id: str, message: str) -> None:
        super().__init__(Code.FORBIDDEN, f"the run's model budget is spent: {message}; submit and finish")
        self.run_id = run_id


class BudgetHeld(Refusal):
    """The call may fit once those in flight have settled. Wait a moment, and reserve again."""

    def __init__(self) -> None:
        super().__init__(
            Code.RATE_LIMITED,
            "the rest of the run's model budget is reserved for calls in flight; try again when they end",
        )


@dataclass(frozen=True)
class Reservation:
    call_id: str
    run_id: str
    model: Model
    max_output: int | None
    """The limit to send, for each choice. None only if the request had none, and needs none."""


def open(tx: Transaction, run: Run, model: Model, limits: ModelLimits) -> None:
    registry.require_limits(model, limits)
    max_cost = None if limits.max_cost is None else prices.from_dollars(limits.max_cost)
    tx.add(
        Meter(
            run_id=run.id,
            model_id=model.id,
            max_cost=max_cost,
            max_tokens=limits.max_tokens,
            max_steps=limits.max_steps,
        )
    )


def model_for(tx: Transaction, caller: Caller) -> Model:
    """The model that this token may call now, for requests that cost nothing. It only reads."""
    return _callers_own(tx, caller, _OF_RUN)[1]


def reserve(
    tx: Transaction,
    caller: Caller,
    api: ModelApi,
    input_bound: int,
    max_output: int | None,
    choices: int = 1,
    *,
    caches_for_an_hour: bool = False,
) -> Reservation:
    """Hold the most that a call can use. `input_bound` is no less than its input tokens, such as its size in bytes.

    Raises BudgetSpent or BudgetHeld. The broker must `renew` the call every RENEW_SECONDS, and then `settle` it.
    """
    meter, model = _callers_own(tx, caller, _LOCKED)
    registry.require_api(model, api)
    input_rate, output_rate = rates = prices.highest_rates(
        model, input_bound, caches_for_an_hour=caches_for_an_hour
    )
    limit, longest = _output_limit(meter, model, rates, input_bound, max_output, choices)
    # With no limit on them, an absurd request must not overflow the sums.
    output = min(longest * choices, outcomes.MOST_TOKENS)
    call = CallInFlight(
        id=new_id("call"),
        run_id=meter.run_id,
        api=api,
        input_tokens=input_bound,
        output_tokens=output,
        cost=math.ceil(input_bound * input_rate + output * output_rate),
        begun_at=tx.now,
        due_at=tx.after(LEASE_SECONDS),
    )
    tx.session.add(call)
    _hold(meter, call, 1)
    meter.spent = False
    return Reservation(call.id, meter.run_id, model, limit)


def renew(tx: Transaction, call_ids: Collection[str]) -> set[str]:
    """Gives those whose runs have closed. The broker should stop them, since a result waits for its calls."""
    named = {"ids": list(call_ids)}
    tx.session.connection().execute(_RENEW, named | {"due": tx.after(LEASE_SECONDS)})
    runs = sa.select(CallInFlight.id, Run).join(Run, Run.id == CallInFlight.run_id)
    found = tx.session.execute(runs.where(among(CallInFlight.id, "ids")), named)
    return {call_id for call_id, run in found if not run_state.is_open(run, tx.now)}


def save_request(tx: Transaction, call_id: str, outcome: Outcome) -> None:
    """So that the record has it even if the call's broker dies. Nothing changes if it has been settled."""
    if locked := _lock_call(tx, call_id):
        meter, _, call = locked
        calls.save_request(tx, meter, call, outcome)


def settle(tx: Transaction, call_id: str, outcome: Outcome) -> bool:
    """Charge and record a call. False, with nothing changed, if it was settled before or has expired."""
    if (locked := _lock_call(tx, call_id)) is None:
        return False
    _settle(tx, *locked, outcome)
    return True


def expire(tx: Transaction, call_id: str) -> None:
    """After an outage of our own, brokers first get time to settle what they could not."""
    locked = _lock_call(tx, call_id)
    if locked and locked[2].due_at <= tx.now and heartbeat.has_been_steady(tx, RENEW_SECONDS * 2):
        _settle(tx, *locked, calls.lost(tx, locked[2]))


def note_spent(tx: Transaction, run_id: str) -> None:
    unnoted = (Meter.run_id == run_id, ~Meter.spent, ~Meter.sealed)
    tx.session.execute(sa.update(Meter).where(*unnoted).values(spent=True))


def is_spent(tx: Transaction, run: Run) -> bool:
    """Its latest call was refused for its budget."""
    return bool(tx.session.scalar(sa.select(Meter.spent).where(Meter.run_id == run.id)))


def seal(tx: Transaction, run_id: str) -> bool:
    """For a closed run. False while its calls or witnesses are in flight. Then its totals and transcript are final."""
    meter = tx.session.get(Meter, run_id, with_for_update=True, populate_existing=True)
    if meter and not meter.held_calls and not outages.is_undecided(tx, run_id):
        meter.sealed = True
        outages.end_for(tx, meter)
    return meter is None or meter.sealed


def usage(tx: Transaction, run: Run) -> ModelUsage | None:
    """So far. None for a run that has no model of the service's."""
    if (meter := tx.session.get(Meter, run.id)) is None:
        return None
    model = tx.session.get_one(Model, meter.model_id)
    return ModelUsage(
        calls=meter.calls,
        input_tokens=meter.input_tokens,
        output_tokens=meter.output_tokens,
        cost=prices.dollars(model, meter.cost),
        models=meter.answered_by,
        endpoint=registry.host(model),
        transcript_sha256=calls.transcript_sha256(tx, run.id) if meter.sealed else None,
    )


def _callers_own(tx: Transaction, caller: Caller, query: sa.Select[Meter, Model, Run]) -> tuple[Meter, Model]:
    run_id = caller.scope[0] if caller.role is Role.RUN and caller.scope else None
    if (found := tx.session.execute(query, {"run": run_id}).first()) is None:
        raise Refusal(Code.FORBIDDEN, "only the agent of a hosted run that has a model may call one")
    meter, model, run = found
    tokens.require_good(caller, tx, tx.now)
    if meter.sealed or not run_state.is_open(run, tx.now):
        raise Refusal(Code.RUN_CLOSED, "the run has closed, so it can no longer call its model")
    return meter, model


def _output_limit(
    meter: Meter,
    model: Model,
    rates: tuple[Decimal, Decimal],
    input_bound: int,
    asked: int | None,
    choices: int,
) -> tuple[int | None, int]:
    """The limit to send, and the most that the reply can then have."""
    wanted = max(1, asked or model.max_output or LONGEST_OUTPUT)
    if calls.is_full(meter):
        raise BudgetSpent(meter.run_id, "the record of its calls is full")
    if meter.max_steps is not None and meter.calls >= meter.max_steps:
        raise BudgetSpent(meter.run_id, f"it has made its {meter.max_steps} calls")
    for what, room in _room(meter, rates, input_bound, 0, 0).items():
        if room // choices < min(wanted, LEAST_OUTPUT):
            raise BudgetSpent(meter.run_id, f"this call could exceed its limit on {what}")
    rooms = _room(meter, rates, input_bound, meter.held_tokens, meter.held_cost).values()
    allowed = min([wanted, *(room // choices for room in rooms)])
    # Rather than cut a reply short for the sake of what other calls will probably not use.
    if meter.held_calls and (
        allowed < min(wanted, USUAL_OUTPUT) or meter.calls + meter.held_calls >= (meter.max_steps or math.inf)
    ):
        raise BudgetHeld
    if allowed == wanted:
        return asked, wanted
    if not (asked or model.max_output):  # an endpoint refuses a limit above its own, which we do not know
        allowed = min(allowed, USUAL_OUTPUT)
    return allowed, allowed


def _room(
    meter: Meter, rates: tuple[Decimal, Decimal], input_bound: int, held_tokens: int, held_cost: int
) -> dict[str, int]:
    """The output tokens that each limit leaves after this input."""
    room = {}
    if meter.max_tokens is not None:
        used = meter.input_tokens + meter.output_tokens
        room["tokens"] = meter.max_tokens - used - held_tokens - input_bound
    if meter.max_cost is not None:
        input_rate, output_rate = rates
        left = meter.max_cost - meter.cost - held_cost - input_bound * input_rate
        if left < 0 or output_rate:
            room["cost"] = math.floor(left / (output_rate or 1))
    return room


def _hold(meter: Meter, call: CallInFlight, sign: int) -> None:
    meter.held_calls += sign
    meter.held_tokens += sign * (call.input_tokens + call.output_tokens)
    meter.held_cost += sign * call.cost


def _lock_call(tx: Transaction, call_id: str) -> tuple[Meter, Model, CallInFlight] | None:
    if (seen := tx.session.get(CallInFlight, call_id)) is None:
        return None
    meter, model, _ = tx.session.execute(_LOCKED, {"run": seen.run_id}).one()
    still = sa.select(CallInFlight).where(CallInFlight.id == call_id).with_for_update()
    call = tx.session.scalar(still.execution_options(populate_existing=True))
    return (meter, model, call) if call else None


def _settle(tx: Transaction, meter: Meter, model: Model, call: CallInFlight, outcome: Outcome) -> None:
    tx.session.delete(call)
    _hold(meter, call, -1)
    seconds = max(0.0, (tx.now - call.begun_at).total_seconds())
    used, is_estimate = outcomes.charged(call, outcome, seconds)
    cost = prices.cost(model, used)
    if outcome.ending is not Ending.REFUSED:
        meter.calls += 1
        meter.input_tokens += used.input
        meter.output_tokens += used.output
        meter.cached_tokens += used.cache_read
        meter.cost += cost
        if outcome.model and outcome.model not in meter.answered_by:
            meter.answered_by = [*meter.answered_by, outcome.model][:MOST_NAMES]
    if outcome.ending is Ending.ANSWERED:
        outages.withdraw(tx, meter, [outages.Delivery(call.begun_at, tx.now)])
        outages.end_for(tx, meter)
    entry = {
        "call": call.id,
        "api": call.api.value,
        "at": log_entries.timestamp(call.begun_at),
        "seconds": round(seconds, 3),
        "ending": outcome.ending.value,
        "model": outcome.model,
        "usage": {f"{name}_tokens": count for name, count in used._asdict().items()},
        "estimated": is_estimate,
        "cost": prices.dollars(model, cost),
        **outcome.facts,
    }
    calls.append(tx, meter, entry, outcome)
    if outcome.ending is Ending.REFUSED and call.saved:
        meter.refusal_bytes += call.saved["bytes"]
