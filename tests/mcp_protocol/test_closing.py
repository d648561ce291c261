"""Closing a runtime while its loop is busy."""

import asyncio
import threading

import anyio

from pipe_lang.api import Runtime
from pipe_lang.core.loop import Loop


def test_a_task_that_was_about_to_begin_is_begun_and_ended(pipe):
    """Otherwise Python warns that its coroutine was never awaited."""
    spawning, spawned, ended = threading.Event(), [], []

    async def child():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(None)

    async def spawn_on_every_turn():
        async with anyio.create_task_group() as tasks:
            while True:
                spawned.append(tasks.start_soon(child))
                spawning.set()
                await asyncio.sleep(0)

    with Runtime(cwd=pipe.folder, environ=pipe.env) as runtime:
        loop = runtime.engine.operator.part(Loop)
        runtime.engine.perform(lambda: loop.submit(spawn_on_every_turn()))
        assert spawning.wait(60)
    assert len(ended) == len(spawned)
