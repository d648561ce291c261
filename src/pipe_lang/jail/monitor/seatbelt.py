"""A plan as a profile for Seatbelt, the sandbox of macOS."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator

from pipe_lang.core.policy.launch_plan import DEVICES, SOURCE_SUFFIXES, Plan
from pipe_lang.core.policy.paths import PathGlob, within_any

_GIT_CONTROLS = r"/\.git(/modules/.+|/worktrees/[^/]+)?/(hooks|config|config\.worktree|commondir)"
_GIT_FOLDERS = r"/\.git(/objects|/refs)?$"
# What any program needs in order to start. As on Linux, a child may see that a file exists.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata pseudo-tty)
(allow signal process-info* (target self) (target same-sandbox))
(allow file-read* (literal "/"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))"""
# With the services that resolve names and verify certificates.
_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent")
    (global-name "com.apple.SystemConfiguration.configd")
    (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""


def profile(plan: Plan) -> str:
    """The text for `sandbox_init`. Raises ValueError."""
    lines = [_BASE, _NETWORK] if plan.connect == "all" else [_BASE]
    if plan.limits_nothing:
        lines.append("(allow network* mach-lookup ipc-posix*)")
    lines += _unix_socket_rules(plan)
    reading = "file-read* file-map-executable"
    lines += (f"(allow {reading} {_subpath(path)})" for path in plan.read)
    for path in (*plan.write, *plan.private, *DEVICES):
        lines.append(f"(allow {reading} file-write* file-ioctl {_subpath(path)})")
    text = "\n".join([*lines, *rules(plan)])
    if "\0" in text:
        raise ValueError("it holds a NUL, at which the profile would end")
    return text


def _unix_socket_rules(plan: Plan) -> Iterator[str]:
    """Its own, in its private folders, and those that are named. `remote ip` admits none."""
    yield "(allow system-socket (socket-domain AF_UNIX))"
    for folder in plan.private:
        inside = f"unix-socket (subpath {_quoted(folder)})"
        yield f"(allow network-bind network-inbound (local {inside}))"
        yield f"(allow network-outbound (remote {inside}))"
    for path in plan.unix_sockets:
        yield f"(allow network-outbound (literal {_quoted(path)}))"


def rules(plan: Plan) -> Iterator[str]:
    """Seatbelt lets the last matching rule decide, so denials come last. Raises ValueError."""
    for port in plan.reserved_ports:
        # Seatbelt cannot name a host, so the port is closed at every one.
        yield f'(deny network-outbound (remote ip "*:{port}"))'
        yield f'(deny network-bind (local ip "*:{port}"))'
    for path in plan.awaited:
        yield f"(allow file-read* file-write* {_subpath(path)})"
    for folder in plan.sources:
        suffixes = "|".join(map(_escaped, SOURCE_SUFFIXES))
        for path in (folder, posixpath.dirname(folder)):
            yield f"(allow file-read* (literal {_quoted(path)}))"
        yield f"(allow file-read* (regex {_quoted(f'^{_escaped(folder)}(/.*)?({suffixes})$')}))"
    fixed = [path for path in (*plan.protected, *plan.trails) if plan.protection(path)]
    for path in fixed:
        yield f"(deny file-write* {_subpath(path)})"
    for glob in plan.protect:
        for pattern in patterns(glob):
            yield f"(deny file-write* {_unless(f'(regex {_quoted(pattern)})', glob.unless)})"
    yield from _parent_rules(fixed, (*plan.protect, *(g for g in plan.deny if not g.anywhere)))
    if plan.may_hold_repository:
        yield f"(deny file-write* (regex {_quoted(_GIT_CONTROLS + '(/|$)')}))"
        yield f"(deny file-write-unlink file-write-mode (regex {_quoted(_GIT_FOLDERS)}))"
    for start in plan.sealed:
        yield f"(deny file-read-data file-write* (regex {_quoted('^' + _either_spelling(start))}))"
    for path in plan.private:
        yield f"(allow file-read* file-write* {_subpath(path)})"
    for hidden in plan.hide:
        # Seatbelt cannot show a file as empty.
        for place, glob in enumerate(hidden):
            later = [each for each in hidden[place:] if each in hidden.excepting]
            for pattern in patterns(glob, ending="$") if glob in hidden.hiding else ():
                files = f"(regex {_quoted(pattern)}) (require-not (vnode-type DIRECTORY))"
                files = _unless(f"(require-all {files})", later, ending="$")
                yield f"(deny file-read-data file-write* {files})"
        yield from _parent_rules([], tuple(glob for glob in hidden.hiding if not glob.anywhere))
    for glob in plan.deny:
        for pattern in patterns(glob):
            yield f"(deny file-read-data file-write* (regex {_quoted(pattern)}))"


def _unless(rule: str, globs: Iterable[PathGlob], ending: str = "(/|$)") -> str:
    excepted = (each for glob in globs for each in patterns(glob, ending))
    spared = " ".join(f"(require-not (regex {_quoted(each)}))" for each in excepted)
    return f"(require-all {rule} {spared})" if spared else rule


def _parent_rules(paths: list[str], globs: tuple[PathGlob, ...]) -> Iterator[str]:
    """Seatbelt judges a rename by its two names alone, so the folders above must stay in place."""
    folders = {glob_root for glob in globs for glob_root in glob.roots}
    for path in (*paths, *folders):
        while (path := posixpath.dirname(path)) != "/":
            folders.add(path)
    filters = [f"(literal {_quoted(folder)})" for folder in sorted(folders)]
    for parent in (parent for glob in globs for parent in glob.parents):
        named = (f"(regex {_quoted(pattern)})" for pattern in patterns(parent, ending="$"))
        filters += (_unless(each, parent.unless) for each in named)
    for each in filters:
        for kind in ("DIRECTORY", "SYMLINK"):
            place = f"(require-all {each} (vnode-type {kind}))"
            yield f"(deny file-write-create file-write-unlink {place})"


def patterns(glob: PathGlob, ending: str = "(/|$)") -> list[str]:
    """POSIX expressions for the paths that a glob matches."""
    if "[" in glob.tail:
        raise ValueError(f'"{glob.text}" has a [...] class')
    tail = "".join(
        "(/[^/]+)*" if part == "**" else "/" + "".join(map(_piece, re.findall(r"\*+|.", part)))
        for part in filter(None, glob.tail.split("/"))
    )
    roots = [""] if glob.anywhere else [_either_spelling(root.rstrip("/")) for root in glob.roots]
    written = [f"^{root}{tail}{ending}" for root in roots]
    others = (unicodedata.normalize(form, each) for each in written for form in ("NFC", "NFD"))
    return list(dict.fromkeys([*written, *others]))


def _piece(piece: str) -> str:
    if piece.startswith("*"):
        return "[^/]*" if piece == "*" else ".*"
    if piece.isascii() and piece.isalpha():
        return f"[{piece.lower()}{piece.upper()}]"
    return "[^/]" if piece == "?" else _escaped(piece)


def _spellings(path: str) -> list[str]:
    """/etc, /var and /tmp are links into /private."""
    short = path.removeprefix("/private")
    return [f"/private{short}", short] if within_any(short, ("/etc", "/var", "/tmp")) else [path]


def _subpath(path: str) -> str:
    return " ".join(f"(subpath {_quoted(each)})" for each in _spellings(path))


def _either_spelling(path: str) -> str:
    *longer, short = _spellings(path)
    return ("(/private)?" if longer else "") + _escaped(short)


def _escaped(text: str) -> str:
    return re.sub(r"[][.^$*+?(){}|\\]", r"\\\g<0>", text)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
