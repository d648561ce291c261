import threading

import pytest
from support.expressions import caught

from pipe_lang.errors import PipeError, Stop
from pipe_lang.runtime.channels import Channel, first_ready


@pytest.mark.parametrize("slots", [0, 1, 8])
def test_many_tasks_lose_and_repeat_nothing(run, slots):
    source = f"""
c: chan {slots}
fn produce base
    each (range base (base + 100)) (fn n: send c n)
fn consume
    got: []
    n: recv c
    while n != nil
        push got n
        n: recv c
    got
consumers: map (range 3) (fn n: spawn consume)
each (map [0, 100, 200] (fn base: spawn produce base)) await
close c
all: []
each consumers (fn got: each got (fn n: push all n))
print (assert_eq (sort all) (range 300))
"""
    assert run(source) == ["nil"]


def test_without_slots_only_a_waiting_partner_lets_a_try_succeed(run):
    source = """
c: chan
print (try_send c 1) (try_recv c)
receiver: spawn recv c
while !(try_send c 2)
    sleep 1
go send c 3
print receiver
select
    | c -> print (chan_len c) (try_recv c)
"""
    assert run(source) == ["false nil", "2", "0 3"]


def test_closing_fails_a_waiting_sender(run):
    source = """
c: chan
sender: spawn send c 1
select
    | c -> close c
print (recv c)
await sender
"""
    with pytest.raises(PipeError, match="send: channel is closed"):
        run(source)


def test_a_mutex_and_a_semaphore_admit_only_so_many(run):
    source = """
fn busiest enter leave guard
    inside: []
    counts: []
    fn work
        enter guard
        push inside 1
        sleep 1
        push counts (len inside)
        pop inside
        leave guard
    each (map (range 8) (fn n: spawn work)) await
    reduce counts max 0
print (busiest lock unlock mutex) ((busiest acquire release (semaphore 2)) <= 2)
"""
    assert run(source) == ["1 true"]
    assert caught(run, "unlock mutex") == "unlock: mutex is not locked"
    assert caught(run, "lock (semaphore 1)") == "lock: mutex must be a MUTEX, not SEMAPHORE"


def test_first_ready_takes_nothing_and_prefers_the_first():
    empty, filled, closed = Channel(1), Channel(1), Channel()
    assert first_ready([empty, filled, closed], wait=False) is None
    closed.close()
    filled.send("kept")
    assert first_ready([empty, filled, closed], wait=False) == 1
    assert filled.receive() == "kept"
    assert first_ready([empty, filled, closed], wait=True) == 2
    with pytest.raises(PipeError, match="needs a CHANNEL, not INTEGER"):
        first_ready([closed, 1], wait=False)


def test_first_ready_is_woken_by_a_close():
    channel = Channel()
    closer = threading.Timer(0.01, channel.close)
    closer.start()
    assert first_ready([Channel(), channel], wait=True) == 1
    closer.join()


@pytest.mark.parametrize("handed_a_value", [False, True])
def test_a_stopped_receiver_swallows_no_value(monkeypatch, handed_a_value):
    channel = Channel()

    def stopped_while_waiting(waiter):
        if handed_a_value:
            channel.send("value")
        raise Stop

    monkeypatch.setattr(channel, "_wait", stopped_while_waiting)
    with pytest.raises(Stop):
        channel.receive()
    assert not channel.try_send("nobody waits")
    assert channel.try_receive() == ("value" if handed_a_value else None)
