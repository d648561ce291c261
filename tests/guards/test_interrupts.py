"""Stopping a thread harms neither the process, nor its garbage collector, nor other threads."""

import gc
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue

import pytest
from support.jail import eventually

from pipe_lang.api import Runtime
from pipe_lang.collector import COLLECTOR_PAUSED
from pipe_lang.errors import Fault, Stop
from pipe_lang.host.interrupts import Bell, StoppableThread, interrupt
from pipe_lang.policy.scope import Chain
from pipe_lang.runtime.channels import Channel
from pipe_lang.runtime.imports import Imports

# A collection falls on each allocation of a stop in turn, and finds a thread's own storage to free.
STOPS_AMID_GARBAGE = """
import gc, threading
from pipe_lang.errors import Stop
from pipe_lang.host.interrupts import Bell, StoppableThread, interrupt

def wait(waiting, stopped):
    try:
        waiting.set()
        while True:
            Bell().wait()
    except Stop:
        stopped.set()

for allocations in range(1, 40):
    waiting, stopped = threading.Event(), threading.Event()
    thread = StoppableThread(target=wait, args=[waiting, stopped], daemon=True)
    thread.start()
    waiting.wait()
    gc.collect()
    garbage = [threading.local()]
    garbage.append(garbage)
    del garbage
    gc.set_threshold(allocations)
    while not stopped.is_set():
        interrupt([thread])
        stopped.wait(0.01)
    gc.set_threshold(700)
print("all stopped", gc.isenabled())
"""


def test_a_collection_during_a_stop_does_not_freeze_the_process():
    done = subprocess.run(
        [sys.executable, "-c", STOPS_AMID_GARBAGE], capture_output=True, text=True, timeout=60
    )
    assert (done.stdout, done.stderr) == ("all stopped True\n", "")


@pytest.mark.parametrize("was_on", [True, False])
def test_the_collector_stays_off_until_the_last_pause_ends(was_on):
    paused, may_end = threading.Event(), threading.Event()

    def pause_first():
        with COLLECTOR_PAUSED:
            paused.set()
            may_end.wait()

    first = threading.Thread(target=pause_first, daemon=True)
    (gc.enable if was_on else gc.disable)()
    try:
        first.start()
        paused.wait()
        with COLLECTOR_PAUSED:
            may_end.set()
            first.join()
            assert not gc.isenabled()
        assert gc.isenabled() == was_on
    finally:
        gc.enable()


def started(work, kind=StoppableThread):
    def until_stopped():
        with suppress(Stop):
            work()

    thread = kind(target=until_stopped, daemon=True)
    thread.start()
    return thread


def test_a_crowd_is_woken_though_no_thread_can_be_started(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    bells = [Bell() for _ in range(40)]
    crowd = [started(bell.wait) for bell in bells]
    assert eventually(lambda: all(thread.bell for thread in crowd))
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert interrupt(crowd)
    assert all(bell.has_rung for bell in bells)


def test_a_thread_that_begins_a_block_after_it_was_looked_at_is_left_for_now():
    may_enter, has_entered, may_go_on = SimpleQueue(), SimpleQueue(), SimpleQueue()
    shared = threading.Lock()

    class Block:
        def __enter__(self):
            shared.acquire()
            has_entered.put(True)
            may_go_on.get()

        def __exit__(self, *_):
            shared.release()

    class Overtaking(StoppableThread):
        def is_alive(self):
            """`interrupt` asks this between its look and its Stop."""
            may_enter.put(True)
            return has_entered.get()

    def work():
        has_entered.put(False)
        may_enter.get()
        with Block():
            pass

    thread = started(work, Overtaking)
    has_entered.get()
    reached = interrupt([thread])
    may_go_on.put(True)
    thread.join()
    assert not reached and not shared.locked()


def stopped_at(point, work):
    """Whether `work` got as far as the `point`th place where a Stop can land. One lands there."""
    points = count()

    def land(_frame, event, _argument):
        if event in ("call", "c_return") and next(points) == point:
            raise Stop

    try:
        with COLLECTOR_PAUSED:
            sys.setprofile(land)
            try:
                work()
            finally:
                sys.setprofile(None)
    except Stop:
        return True
    return False


def test_a_thread_can_still_be_stopped_after_one_was_stopped_while_asking_about_it():
    for point in range(10):
        thread = started(Bell().wait)
        assert eventually(lambda thread=thread: thread.bell)
        bell = thread.bell
        stopped_at(point, thread.is_alive)
        assert interrupt([thread]) and bell.has_rung
        thread.join()
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("waiting", "stopped"),
    [("receive", "send"), ("send", "receive"), ("receive", "close"), ("send", "close")],
)
def test_a_task_that_is_stopped_in_a_channel_strands_no_other(waiting, stopped):
    def use(channel, how):
        with suppress(Fault):
            getattr(channel, how)(*[1] * (how == "send"))

    # Plain threads look again every 0.2 s, so they do not depend on a ring.
    channels = [Channel() for _ in range(25)]
    others = [started(partial(use, each, waiting), threading.Thread) for each in channels]
    assert eventually(lambda: all(each._senders or each._receivers for each in channels))
    landed = [stopped_at(point, partial(use, each, stopped)) for point, each in enumerate(channels)]
    assert landed[0] and not landed[-1]
    for channel in channels:
        channel.close()
    assert eventually(lambda: not any(thread.is_alive() for thread in others))


def pay(runtime):
    ledger = runtime.engine.host.gate.ledger
    ledger.count_tool_call(Chain())
    ledger.settle(ledger.reserve(Chain(), 0, 1), 1)


def load(runtime):
    with runtime.engine.context.service(Imports).loading("/module.pipe", "module.pipe"):
        pass


@pytest.mark.parametrize("use", [pay, load])
def test_a_stop_anywhere_leaves_what_tasks_share_unlocked(use):
    """Python 3.13 raises a Stop one place after the one where its thread was seen."""
    with Runtime(environ={}) as runtime:
        use(runtime)
        for point in count():
            if not stopped_at(point, partial(use, runtime)):
                break
            other = started(partial(use, runtime))
            other.join(20)
            assert not other.is_alive()
