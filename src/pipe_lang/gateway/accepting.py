"""`--accept` and `--login`: the jobs in which a person lets a server in."""

import difflib
import json
from collections.abc import Callable, Iterator
from functools import partial

from pipe_lang.drivers.files.pins import PINNED, DamagedPins, Lists, Pinned, ServerPins, without
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway.entries import Remote
from pipe_lang.gateway.setup import Declared, Setup
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.wire import Json
from pipe_lang.values.text import visible

LISTING_SECONDS = 30


def accept(setup: Setup, confirm: Callable[[], bool]) -> bool:
    """Whether all went well. Exactly what was shown is pinned."""
    try:
        pins, is_damaged = setup.pins.load(), False
    except DamagedPins:
        pins, is_damaged = {}, True
        setup.say("the pin file is damaged, so every tool is shown as new")
    listings = _listings(setup)
    accepted: dict[str, Lists] = {}
    unpinned: list[tuple[str, str]] = []
    differs = is_damaged
    for written in setup.config.servers:
        name, lines = written.pinned_as, list[str]()
        known, listing = pins.get(name, {}), listings.get(name)
        lists = {kind: Pinned(each, each) for kind, each in (listing or {}).items()}
        for kind, noun in PINNED.items():
            pinned = known.get(kind, Pinned([], []))
            proposed = _proposed(pinned, listing[kind] if listing else None)
            lines += (news := list(_difference(written.name, noun, pinned.accepted, proposed)))
            # Left without a pin, a server that showed nothing would be trusted at its next start.
            if listing or is_damaged or kind in known:
                lists[kind] = Pinned(proposed, listing[kind] if listing else pinned.listed)
            if news and kind not in known:
                unpinned.append((name, kind))
        if lines:
            differs = True
            shown = (visible(setup.operator.masker.without_variables(line)) for line in lines)
            setup.operator.console.write("\n".join(shown) + "\n")
        if lists:
            accepted[name] = lists
    if not differs:
        setup.pins.accept(accepted)
        setup.operator.console.write("No tool differs from its pin.\n")
    elif confirm():
        if kept := setup.pins.accept(accepted):
            setup.say(f"the damaged file is kept as {kept}")
        setup.operator.console.write("Accepted. A running gateway now serves these tools.\n")
    else:
        # So would one whose first list has just been turned down.
        for name, kind in () if is_damaged else unpinned:
            setup.pins.check(name, [], kind)
        setup.operator.console.write("Nothing was accepted.\n")
        return False
    return not setup.has_faults


def log_in(setup: Setup, name: str, open_url: Callable[[str], object]) -> None:
    """`--login`. It lists the server too, so that a running gateway finds its tools pinned."""
    remote = {e.written.name: e for e in setup.entries.usable if isinstance(e.target, Remote)}
    if name not in remote:
        known = ", ".join(remote) or "there are none"
        raise Fault(f"'{name}' is not one of this configuration's remote servers ({known})")
    shown: list[str] = []

    def show(url: str) -> None:
        shown.append(url)
        setup.operator.console.write_error(f"pipe: open this page to log in: {visible(url)}\n")
        open_url(url)

    setup.logins.attend(show)
    if not (declared := setup.declare_servers([remote[name]])):
        raise Fault(f"server '{name}' cannot be reached under this profile")
    [server] = declared
    pins = ServerPins(setup.pins, server.pinned_as)
    _listing(setup, server._replace(settings=server.settings._replace(pins=pins)))
    done = "Logged in to '{}'." if shown else "Server '{}' needs no new login."
    setup.operator.console.write(done.format(visible(name)) + "\n")


def _listings(setup: Setup) -> dict[str, dict[str, list[Json]]]:
    servers = setup.declare_servers(setup.entries.usable)
    workers = [setup.operator.threads.worker(partial(_listing, setup, each)) for each in servers]
    deadline, listings = setup.operator.clock.monotonic() + LISTING_SECONDS, {}
    for server, worker in zip(servers, workers, strict=True):
        try:
            try:
                seconds = max(deadline - setup.operator.clock.monotonic(), 0.1)
                listings[server.pinned_as] = worker.result(seconds)
            except TimeoutError:
                raise Fault(f"it did not answer within {LISTING_SECONDS} s") from None
        except PipeError as error:
            setup.has_faults = True
            setup.say(
                f"server '{server.name}' did not start: {setup.why_not_started(server, error)}"
            )
    return listings


def _listing(setup: Setup, server: Declared) -> dict[str, list[Json]]:
    with setup.operator.threads.under(server.scope):
        connections = setup.context.service(Connections)
        return dict(connections.use(server.start, server.prefix, server.settings).listed)


def _proposed(pinned: Pinned, listed: list[Json] | None) -> list[Json]:
    """`listed` is None for a server that did not start."""
    if listed is None:
        replaced = {each["name"] for each in pinned.withheld}
        return [each for each in pinned.accepted if each["name"] not in replaced] + pinned.withheld
    # Where a fresh start shows no change, what was withheld came up while the server ran.
    changed = {each["name"] for each in without(listed, pinned.accepted)}
    later = [each for each in pinned.withheld if each["name"] not in changed]
    if not changed:
        # The same may hold for a tool that was accepted before, so it is not taken to be gone.
        return pinned.accepted + without(later, pinned.accepted)
    return listed + without(later, listed)


def _difference(server: str, noun: str, old: list[Json], new: list[Json]) -> Iterator[str]:
    before = {each["name"]: each for each in reversed(old)}
    for definition in without(new, old):
        name = definition["name"]
        news = "has changed" if name in before else "is new"
        yield f"server '{server}': the {noun} '{name}' {news}"
        lines = difflib.unified_diff(_lines(before.get(name)), _lines(definition), lineterm="")
        yield from ("  ..." if line.startswith("@@") else line for line in list(lines)[3:])
    for name in sorted(before.keys() - {each["name"] for each in new}):
        yield f"server '{server}': the {noun} '{name}' is gone"


def _lines(definition: Json | None) -> list[str]:
    if definition is None:
        return []
    return json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
