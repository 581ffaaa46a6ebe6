"""Telling an endpoint's outage from the failure of an agent's own request, and noticing when it is over."""

import asyncio
import functools
import time
from datetime import datetime, timedelta

import structlog

from mlproctor._admin.hosting import ModelApi
from mlproctor_broker.proxy.ledger import Ledger
from mlproctor_broker.proxy.trials import Result, Trials, Verdict
from mlproctor_controller.models import outages, registry
from mlproctor_controller.models.budgets import Reservation
from mlproctor_controller.storage.tables.models import Model
from mlproctor_controller.storage.transaction import Transaction

logger = structlog.get_logger()

PROBE_SECONDS = 3
# No budget pays for a trial, so a run whose failures keep proving its own must wait for the next.
FREE_FALSE_ALARMS = 20
FALSE_ALARM_SECONDS = 30
_FORGIVEN_SECONDS = 300


class Health:
    def __init__(self, ledger: Ledger, trials: Trials) -> None:
        self._ledger, self._trials = ledger, trials
        self._unreported: dict[str, dict[float, float]] = {}
        """For each model, when each call that has lately delivered began, and when it last did."""
        self._reporting = asyncio.Lock()
        self._failed_in: dict[str, ModelApi] = {}
        self._false_alarms: dict[str, tuple[int, float]] = {}
        """How many each run has raised, and when the last."""
        self._probes: dict[str, asyncio.Task[None]] = {}

    def heard(self, model: Model, began: float) -> None:
        self._unreported.setdefault(model.id, {})[began] = time.monotonic()

    async def report(self) -> None:
        """Puts what was heard in the database, where every broker's verdicts meet it."""
        async with self._reporting:
            unreported, self._unreported = self._unreported, {}
            for model_id, calls in unreported.items():
                await self._ledger.write(functools.partial(_report, model_id, calls))

    async def keep_witness(self, call: Reservation, api: ModelApi, since: float) -> bool:
        """Until a silent call that nobody waits for has nothing more to prove. Gives whether a trial failed."""
        has_failed = False
        while await self.suspect(call, api, since):
            has_failed = True
            if not await self._ledger.read(lambda tx: outages.is_worth_hearing(tx, call.call_id)):
                break
            await asyncio.sleep(PROBE_SECONDS)
        return has_failed

    async def suspect(self, call: Reservation, api: ModelApi, since: float) -> bool:
        """Whether the trial failed. Await it before the agent learns of a failure, since the agent may then exit."""
        model, run_id = call.model, call.run_id
        lately = time.monotonic() - _FORGIVEN_SECONDS
        self._false_alarms = {run: each for run, each in self._false_alarms.items() if each[1] > lately}
        count, last = self._false_alarms.get(run_id, (0, 0))
        if count >= FREE_FALSE_ALARMS:
            await asyncio.sleep(last + FALSE_ALARM_SECONDS - time.monotonic())
        if not (fault := await self._fault(model, api)):
            self._false_alarms[run_id] = (count + 1, time.monotonic())
            return False
        logger.warning("a model's endpoint is failing", model=model.name, run=run_id, cause=fault.problem)
        self._failed_in[model.id] = api
        await self.report()
        await self._ledger.write(
            lambda tx: outages.begin(
                tx, run_id, _moment(tx, since), _moment(tx, fault.began) if fault.may_be_load else None
            )
        )
        return True

    async def keep_probing(self) -> None:
        """The database says which, so that any broker ends an outage that another began."""
        try:
            while True:
                await asyncio.sleep(PROBE_SECONDS)
                try:
                    await self.report()
                    failing = await self._ledger.read(outages.failing_models)
                except Exception as error:  # the next round may succeed
                    logger.warning("could not look for failing models", cause=repr(error))
                    continue
                for model in failing:
                    if model.id not in self._probes:
                        self._probes[model.id] = asyncio.create_task(self._probe(model))
        finally:
            for probe in self._probes.values():
                probe.cancel()

    async def _probe(self, model: Model) -> None:
        try:
            if not await self._fault(model, self._failed_in.get(model.id, registry.apis(model)[0])):
                await self._ledger.write(lambda tx: outages.end(tx, model.id))
                logger.info("a model's endpoint has recovered", model=model.name)
        except Exception as error:
            logger.warning("could not end a model's outage", model=model.name, cause=repr(error))
        finally:
            del self._probes[model.id]

    async def _fault(self, model: Model, first: ModelApi) -> Result | None:
        """A format that has never passed a trial is not judged alone, or an agent could choose one that is lacking."""
        results = []
        has_passed = await self._ledger.read(lambda tx: outages.has_passed_trial(tx, model.id, first))
        for api in sorted([first] if has_passed else registry.apis(model), key=lambda api: api is not first):
            result = await self._trials.make(model, api)
            if result.verdict in (Verdict.ANSWERED, Verdict.THROTTLED):
                return None
            results.append(result)
        if failed := [each for each in results if each.verdict in (Verdict.FAILED, Verdict.SILENT)]:
            return failed[0]
        return results[0] if all(each.verdict is Verdict.ABSENT for each in results) else None


def _report(model_id: str, calls: dict[float, float], tx: Transaction) -> None:
    deliveries = [outages.Delivery(_moment(tx, began), _moment(tx, at)) for began, at in calls.items()]
    outages.heard(tx, model_id, deliveries)


def _moment(tx: Transaction, monotonic: float) -> datetime:
    """The database's clock is read first, since that may have to wait for a connection."""
    return tx.now + timedelta(seconds=monotonic - time.monotonic())
