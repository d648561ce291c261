"""Many model calls at once, to a mock provider that takes a second over each."""

import asyncio
import json
import re
import statistics
import sys
from itertools import product

from measuring import PIPE, print_table, verdict, workplace

ROUNDS, CALLS, MOCK_SECONDS, GOAL_SECONDS = 3, 200, 1, 2.5
# One reply that both wire formats can read.
REPLY = json.dumps(
    {
        "choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}],
        "content": [{"type": "text", "text": "ok"}],
        "stop_reason": "end_turn",
        "usage": {
            "prompt_tokens": 9,
            "completion_tokens": 1,
            "input_tokens": 9,
            "output_tokens": 1,
        },
    }
).encode()
PROGRAM = """
sandbox_profile "bench" {ai: true, budget: 100, audit_log: true}
set_sandbox "bench"
-- The first call pays for the imports.
ai_chat "Be brief" "first"
started: time_ms
answers: %s
print (time_ms - started) (len (filter answers (fn answer: answer == "ok")))
"""
WAYS = {
    "`ai_parallel`": f'ai_parallel {CALLS} "Be brief" (range {CALLS})',
    "`spawn`": f'map (map (range {CALLS}) (fn n: spawn ai_chat "Be brief" (to_str n))) await',
}


async def answer_slowly(reader, writer):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    try:
        while True:
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            await reader.readexactly(int(length[1]))
            await asyncio.sleep(MOCK_SECONDS)
            writer.write(head % len(REPLY) + REPLY)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def seconds_for_batch(provider, way, folder, variables):
    async with await asyncio.start_server(answer_slowly, "127.0.0.1", 0, backlog=CALLS) as mock:
        origin = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
        command = await asyncio.create_subprocess_exec(
            *(PIPE, "--ai-provider", provider, "--ai-host", origin, "-c", PROGRAM % way),
            cwd=folder,
            env=variables | {f"{provider.upper()}_API_KEY": "key-for-the-mock"},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await command.communicate()
    if (printed := stdout.split())[1:] != [b"%d" % CALLS]:
        sys.exit(f"not every call to {provider} was answered: {printed}\n{stderr.decode()}")
    return int(printed[0]) / 1000


def main():
    rows = []
    with workplace() as place:
        for provider, way in product(("openai", "anthropic"), WAYS):
            seconds = statistics.median(
                asyncio.run(seconds_for_batch(provider, WAYS[way], *place)) for _ in range(ROUNDS)
            )
            goal = f"under {GOAL_SECONDS} s: {verdict(seconds < GOAL_SECONDS)}"
            rows.append([f"`{provider}`", way, f"{seconds:.2f} s", f"{MOCK_SECONDS} s", goal])
    print(f"Medians of {ROUNDS} runs, with a budget and the trail, imports aside\n")
    print_table(["Provider", "By", f"{CALLS} calls at once", "The ideal", "Goal"], rows)


if __name__ == "__main__":
    main()
