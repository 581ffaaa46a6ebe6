"""Threads that start only for a job that lasts."""

import threading

from mlproctor_workers.jobs import late_threads


def test_only_a_job_that_is_still_running_gets_its_thread():
    over, needless, needed = threading.Event(), threading.Event(), threading.Event()
    over.set()
    late_threads.start(needless.set, "needless", unless=over)
    late_threads.start(needed.set, "needed", unless=threading.Event())
    assert needed.wait(30)
    assert not needless.is_set()


def test_a_thread_that_cannot_start_is_tried_again(monkeypatch):
    start, refusals, ran = threading.Thread.start, [RuntimeError("can't start new thread")], threading.Event()

    def refuse_once(thread):
        if thread.name == "refused" and refusals:
            raise refusals.pop()
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse_once)
    late_threads.start(ran.set, "refused", unless=threading.Event())
    assert ran.wait(30)
    assert not refusals
