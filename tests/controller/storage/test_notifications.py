import contextlib
from types import SimpleNamespace

import pytest
from redis import Redis as Client

from mlproctor.operations import RunState
from mlproctor_controller.queue.celery import Queues
from mlproctor_controller.storage import notifications
from mlproctor_controller.storage.context import Change
from tests.support.services import Redis
from tests.support.waiting import until


@pytest.mark.system
def test_a_change_reaches_another_process_once_through_nonsense_and_a_restart_of_redis(tmp_path):
    with Redis(tmp_path) as redis, contextlib.ExitStack() as stack:
        queues, heard_here, heard_there = Queues(redis.url), [], []
        here, there = (SimpleNamespace(watchers=[heard.append]) for heard in (heard_here, heard_there))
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
        queues.publish("pool.cpu", "job_1")
        until(lambda: client.llen("pool.cpu") == 1)
        assert [entry["reason"] for entry in client.acl_log()] == ["channel"]
