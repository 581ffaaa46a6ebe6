import base64
import contextlib
from types import SimpleNamespace

import pytest
from redis import Redis as Client

from mlproctor.operations import RunState
from mlproctor_controller.queue.celery import Queues
from mlproctor_controller.storage import notifications
from mlproctor_controller.storage.context import Change
from tests.support.databases import on_both
from tests.support.services import Redis
from tests.support.waiting import until


def process(rules, heard):
    return SimpleNamespace(watchers=[heard.append], read=rules.controller.read)


@pytest.mark.system
def test_a_change_reaches_another_process_once_through_nonsense_and_a_restart_of_redis(rules, tmp_path):
    with Redis(tmp_path) as redis, contextlib.ExitStack() as stack:
        queues, heard_here, heard_there = Queues(redis.url), [], []
        here, there = (process(rules, heard) for heard in (heard_here, heard_there))
        for controller in (here, there):
            stack.callback(notifications.share(controller, queues))
        told = []

        def arrives(run):
            told.append(Change(run, len(told), RunState.FINALIZING))
            queues.broadcast(b"nonsense")
            for watcher in here.watchers:
                watcher(told[-1])
            return any(change.id == run for change in heard_there)

        until(lambda: arrives("before"))
        redis.kill()
        redis.start()
        until(lambda: arrives("after"))
    assert heard_here == told
    assert len(set(heard_there)) == len(heard_there)
    assert set(heard_there) <= set(told)


@pytest.mark.system
def test_news_that_redis_refuses_costs_no_message(tmp_path):
    with Redis(tmp_path) as redis, Client.from_url(redis.url) as client:
        client.execute_command("ACL", "SETUSER", "default", "resetchannels")
        queues = Queues(redis.url)
        queues.broadcast(b"news")
        queues.publish("eval_1")
        until(lambda: client.llen("broker") == 1)
        assert [entry["reason"] for entry in client.acl_log()] == ["channel"]


@on_both
@pytest.mark.system
def test_whoever_has_only_the_queue_can_neither_read_nor_forge_news(rules, new_rules, tmp_path):
    with Redis(tmp_path) as redis, Client.from_url(redis.url) as worker, contextlib.ExitStack() as stack:
        queues, heard, heard_without_the_database = Queues(redis.url), [], []
        here = process(rules, [])
        for each in (here, process(rules, heard), process(new_rules(), heard_without_the_database)):
            stack.callback(notifications.share(each, queues))
        until(lambda: worker.publish("mlproctor.news", '["other", ["run_forged", 1, "finished"]]') == 3)
        channel = stack.enter_context(worker.pubsub(ignore_subscribe_messages=True))
        channel.psubscribe("*")
        until(worker.pubsub_numpat)
        change = Change("run_secret", 1, RunState.ACTIVE)
        here.watchers[-1](change)
        text = until(channel.get_message)["data"]
        assert until(lambda: heard) == [change]
    assert b"run_secret" not in text + base64.urlsafe_b64decode(text)
    assert not heard_without_the_database
