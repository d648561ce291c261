"""Calls every registered builtin under a profile, and reports what Python's audit hook saw.

Usage: every_builtin.py PROFILE LOOPBACK_ADDRESS [BUILTIN...]. It is a process of its own because a
hook cannot be removed. Arguments come from each declaration, so a new builtin is covered at once.
"""

import io
import itertools
import json
import os
import sys
import sysconfig
import threading
import zoneinfo

import pipe_lang
from pipe_lang import stdlib
from pipe_lang.api import PipeError, Runtime
from pipe_lang.collector import COLLECTOR_PAUSED
from pipe_lang.runtime.signature import signature_of

profile, address, *chosen = sys.argv[1:]
TEXTS = ["canary.txt", f"http://{address}/", address, "true"]
OTHERS = ["1", '["canary.txt"]', "{}", "(fn: nil)", "(to_bytes `a`)", "false"]
HANDLES = {"CHANNEL": "(chan 1)", "MUTEX": "mutex", "SEMAPHORE": "(semaphore 1)"}
# Only an allowed effect yields the handles that these take, so other guard tests cover them.
UNREACHABLE = {"file_unlock", "http_close", "tcp_accept", "tcp_close", "tcp_set_read_timeout"}
UNREACHABLE |= {"tcp_read", "tcp_read_bytes", "tcp_write"}
OS_EVENTS = ("open", "os.", "socket.", "subprocess.", "shutil.", "glob.", "tempfile.", "fcntl.")
# Python reads its own modules and time zones, and an event loop makes a socket pair to wake itself.
OWN_FILES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    os.path.dirname(pipe_lang.__file__),
    *zoneinfo.TZPATH,
    "/etc/localtime",
)
HARMLESS = ("socket.__new__",)
effects, current = {}, None


def hook(event, arguments):
    if current is None or not event.startswith(OS_EVENTS) or event in HARMLESS:
        return
    if is_importing(sys._getframe()):
        return
    if event not in ("open", "os.listdir", "os.scandir") or not str(arguments[0]).startswith(
        OWN_FILES
    ):
        effects.setdefault(current, set()).add(f"{event} {arguments[0]}")


def candidates(parameter, text):
    description = parameter.kind.description
    for kind, handle in HANDLES.items():
        if kind in description.upper():
            return [handle]
    by_word = {"list": 1, "map": 2, "function": 3, "boolean": 5, "integer": 0, "number": 0}
    if "string" in description or "value" in description:
        return [f"`{text}`"]
    known = [OTHERS[index] for word, index in by_word.items() if word in description]
    return known or OTHERS


def attempt(runtime, source):
    """Whether the call got past the check of its arguments. One that waits is left waiting."""
    outcome = [True]

    def call():
        try:
            runtime.run(source)
        except PipeError as error:
            outcome[0] = " expects " not in error.text and ", not " not in error.text

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(0.3)
    while thread.is_alive() and is_any_importing():
        thread.join(0.3)
    return outcome[0]


def is_any_importing():
    with COLLECTOR_PAUSED:
        return any(map(is_importing, sys._current_frames().values()))


def is_importing(frame):
    while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


sys.addaudithook(hook)
never_entered = []
for name, declaration in stdlib.declarations().items():
    if (chosen and name not in chosen) or not name.isidentifier():
        continue
    parameters = signature_of(declaration).parameters
    streams = {stream: io.BytesIO() for stream in ("stdin", "stdout", "stderr")}
    with Runtime(profile=profile, ai_host=f"http://{address}", **streams) as runtime:
        runtime.run('ai_tool "true" "" {} (fn: 1)')
        entered = False
        current = name
        for text in TEXTS:
            for count in {sum(not each.optional for each in parameters), len(parameters)}:
                lists = [candidates(parameter, text) for parameter in parameters[:count]]
                for words in itertools.islice(itertools.product(*lists), 6):
                    entered |= attempt(runtime, f"{name}({', '.join(words)})")
        current = None
    if not entered and declaration.effect != "pure" and name not in UNREACHABLE:
        never_entered.append(name)

report = {name: sorted(seen) for name, seen in effects.items()}
print(json.dumps({"effects": report, "never_entered": never_entered}), flush=True)
os._exit(0)
