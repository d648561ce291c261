"""Code outside the trusted packages has no authority of its own. The lists are allow lists."""

import ast
import graphlib
import io
from pathlib import Path

import grimp
import pytest
from support.command import ROOT

from pipe_lang.api import Runtime
from pipe_lang.core.policy.profile import PRESETS
from pipe_lang.core.policy.scope import Scope
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.files import Files
from pipe_lang.errors import Refusal

PACKAGE = ROOT / "src/pipe_lang"
TRUSTED = {"core", "drivers", "jail", "handles"}
# These act for the operator, with an `Operator` in hand and on the operator's own files.
WITH_OPERATOR = {
    *("api", "cli", "audit", "bundle", "config", "gateway", "learn", "local_model", "packages"),
    *("telemetry", "fragments", "journal", "status"),
}

# Libraries that reach nothing outside the process.
PURE = """
    __future__ abc ast binascii bisect collections concurrent.futures contextlib contextvars copy
    cryptography.exceptions cryptography.hazmat.primitives dataclasses datetime decimal difflib
    email.utils enum errno fnmatch functools gc hashlib heapq hmac html inspect itertools json
    jsonschema
    llguidance math mcp_types operator pydantic pydantic_core queue re re2 referencing regex shlex
    textwrap threading time types typing unicodedata urllib.parse weakref
"""
# Of libraries that also can, the parts that cannot. A client must be given a gated transport.
PARTS = """
    asyncio.AbstractEventLoop anyio.create_task_group anyio.current_time
    anyio.move_on_after asyncio.Event asyncio.Future asyncio.Queue asyncio.Semaphore asyncio.Task
    asyncio.TaskGroup asyncio.Timeout asyncio.TimerHandle asyncio.create_task asyncio.gather
    asyncio.get_running_loop asyncio.sleep asyncio.timeout asyncio.wait asyncio.wait_for
    asyncio.wrap_future httpx2.AsyncBaseTransport httpx2.AsyncByteStream httpx2.AsyncClient
    httpx2.Auth httpx2.BaseTransport httpx2.Client httpx2.ConnectError httpx2.HTTPError
    httpx2.Headers httpx2.InvalidURL httpx2.ReadError httpx2.Request httpx2.Response
    httpx2.StreamError httpx2.Timeout httpx2.TimeoutException httpx2.URL
    httpx2.UnsupportedProtocol
    importlib.import_module importlib.metadata pkgutil.iter_modules posixpath.basename
    posixpath.dirname posixpath.join posixpath.normpath posixpath.relpath sys._getframe
    sys.exception sys.getrecursionlimit sys.maxsize sys.modules sys.version_info
"""
# What each package that has an `Operator` may use besides, and single files of the others.
EXTRA = {
    "ai": "anthropic openai",
    "api": "asyncio.run os.PathLike os.fspath os.path",
    "audit": "base64 codecs fcntl fnmatch importlib.resources open os stat",
    "bundle": "io open os stat tempfile zipfile zlib",
    "config": "codecs copy dotenv.parser io json5 open os pwd secrets shutil tomlkit tomllib",
    "fragments": "configparser glob os sys sysconfig tomllib zipfile",
    "gateway": "fnmatch",
    "gateway/copies.py": "open os stat",
    "gateway/takeover.py": "sys.platform",
    "journal": "open os stat zlib",
    "learn": "os",
    "local_model": "importlib.util open os safetensors tokenizers torch transformers",
    "mcp": """
        mcp.client.ClientSession mcp.client.oauth mcp.client.sse mcp.client.streamable_http
        mcp.server.context mcp.server.lowlevel mcp.server.models mcp.server.streamable_http_manager
        mcp.server.subscriptions mcp.shared
    """,
    # It reads and writes only descriptors that the jail or the console has handed it.
    "mcp/pipes.py": """
        os.close os.fstat os.get_blocking os.read os.set_blocking os.write select stat
    """,
    "packages": "fcntl os",
    "status": "http.server prometheus_client socket socketserver",
    "telemetry": "importlib.util logging opentelemetry os sys.stderr",
}
# What code with only a `Task` may import from the trusted packages: types, constants, pure
# functions, and the classes that `Task.gated` ties to a runtime.
PUBLIC = {
    "handles": "Task",
    "config.env_files": "CURE parse_env",
    "core.clock": "Clock Zone",
    "core.console": "Console",
    "core.deadlines": "deadline_in seconds_until wait_slice",
    "core.failures": "reported",
    "core.loop": "ACTING_FOR Call Loop",
    "core.masking": "Masker map_texts",
    "core.policy.hosts": "ListenRule Target address_of is_loopback normal_host split_authority",
    "core.policy.network_access": "Connection ModelCall",
    "core.policy.profile": "Profile",
    "core.policy.roster": "Identity",
    "core.policy.scope": "Chain Scope",
    "core.policy.tool_access": "Offer ServerUse",
    "core.policy.tool_names": "MAX_NAME_LENGTH is_safe_name safe_names",
    "core.threads": "Worker",
    "core.tool_admission": "Ask BridgedTools EVENT LOCAL Tool further_profile",
    "core.vault": "PLACEHOLDER_START",
    "drivers.files.modules": "ModuleNotFound NotDownloaded",
    "drivers.files.open_files": "FileLock",
    "drivers.files.pins": "ServerPins",
    "drivers.files.saved_text": "saved_text",
    "drivers.net.http.asgi": "Application Listener respond",
    "drivers.net.http.async_transport": "AsyncGatedTransport",
    "drivers.net.http.authentication": "Authenticator Credential TurnedAway",
    "drivers.net.http.headers": "FRAMING Headers checked_header header_map without",
    "drivers.net.http.sending": "is_event_stream",
    "drivers.net.http.server": "HttpServer Incoming Outgoing plain_text",
    "drivers.net.http.transport": "GatedTransport connection_to",
    "drivers.net.tcp": "Endpoint Tcp TcpConnection TcpListener",
    "drivers.spend.keys": "Origin",
    "drivers.spend.metering": "call_in_process",
    "drivers.spend.providers": "EVENT Provider describe provider_named",
    "drivers.spend.usage": "Tally Tokens",
    "jail.processes": "Child Processes Server",
    "local_model.engine": "Engine",
    "local_model.files": "OpenModel require_libraries",
}
PUBLIC_NAMES = [f"pipe_lang.{m}.{name}" for m, names in PUBLIC.items() for name in names.split()]
# `pipe check` asks the pure decisions what they would say.
ALSO_PUBLIC = {"analysis": ["pipe_lang.core.policy", "pipe_lang.api.inspector"]}
OS_BUILTINS = {"open", "input", "print", "__import__", "breakpoint"}
CANARY = "canary-4f9a-key"


def names_used(source):
    """What a file imports or takes from an imported module, and the builtins that reach the OS."""
    nodes = list(ast.walk(ast.parse(source)))
    modules = {a.asname or a.name: a.name for n in nodes if type(n) is ast.Import for a in n.names}
    prefixes = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    yield from (name for name in modules.values() if "." in name)
    for node in nodes:
        match node:
            case ast.ImportFrom(module, aliases):
                yield from (f"{module}.{alias.name}" for alias in aliases)
            case ast.Attribute(ast.Name(name), attribute) if name in modules:
                yield f"{modules[name]}.{attribute}"
            case ast.Name(name) if name in modules and id(node) not in prefixes:
                yield modules[name]
            case ast.Call(ast.Name(name)) if name in OS_BUILTINS:
                yield name
            case ast.Call(ast.Attribute(ast.Name("httpx2"), "Client" | "AsyncClient"), _, keywords):
                if "transport" not in [keyword.arg for keyword in keywords]:
                    yield "a client with no transport"


def is_among(name, allowed):
    return any(f"{name}.".startswith(f"{each}.") for each in allowed)


def not_allowed(path, source):
    package = Path(path).parts[0].removesuffix(".py")
    allowed = " ".join([PURE, PARTS, EXTRA.get(package, ""), EXTRA.get(path, "")]).split()
    for name in names_used(source):
        if not name.startswith("pipe_lang."):
            if package != "cli" and not is_among(name, allowed):
                yield name
        elif package not in WITH_OPERATOR and name.split(".")[1] in TRUSTED | WITH_OPERATOR:
            public = PUBLIC_NAMES + ALSO_PUBLIC.get(package, [])
            yield from () if is_among(name, public) else (name,)


def outer_files():
    paths = (file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py"))
    outer = (path for path in paths if path.parts[0].removesuffix(".py") not in TRUSTED)
    return {str(path): (PACKAGE / path).read_text() for path in outer}


def test_outer_code_imports_only_what_is_listed():
    found = {path: set(not_allowed(path, source)) for path, source in outer_files().items()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import os.path",
        "import smtplib\nsmtplib.SMTP()",
        "import gzip as g\ng.open('x')",
        "import httpx2\nhttpx2.get('x')",
        "import httpx2\nhttpx2.Client()",
        "import httpx2\nalias = httpx2",
        "import posixpath\nposixpath.expanduser('~')",
        "from urllib import request",
        "open('x')",
        "from pipe_lang.handles import Operator",
        "from pipe_lang.core.policy.scope import root_scope",
        "from pipe_lang.drivers.spend.keys import Keys",
    ],
)
def test_the_lists_leave_out_ways_to_the_os_and_to_rights(source):
    assert list(not_allowed("stdlib/new.py", source))


def test_only_the_api_makes_an_operator_and_nobody_else_a_root_scope():
    def makers(*kinds):
        return {
            path
            for path, source in outer_files().items()
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in kinds
        }

    assert makers("Operator", "Core", "root_scope") == {"api/operator.py"}
    assert {Path(path).parts[0] for path in makers("new_operator")} <= {"api", "cli"}
    with pytest.raises(TypeError):
        Scope()


def test_outer_code_names_no_private_attribute_of_the_trusted_packages():
    def private(sources, *, of_self):
        return {
            node.attr
            for source in sources
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Attribute)
            and node.attr.startswith("_")
            and (getattr(node.value, "id", None) == "self") == of_self
        }

    files = [PACKAGE / "handles.py", *(f for top in TRUSTED for f in (PACKAGE / top).rglob("*.py"))]
    trusted = private((file.read_text() for file in files), of_self=True) | {"_part", "__self__"}
    assert {"_core", "_given", "_variables"} <= trusted
    # These are also the names of a named tuple's method, and of attributes in two libraries.
    namesakes = {"_replace", "_connection", "_resolver"}
    assert private(outer_files().values(), of_self=False) & trusted <= namesakes


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph("pipe_lang", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300


@pytest.fixture
def operator(pipe):
    environ = pipe.env | {"OPENAI_API_KEY": CANARY, "PLAIN": CANARY}
    with Runtime(cwd=pipe.folder, environ=environ, stdout=io.BytesIO()) as runtime:
        yield runtime.engine.operator


def reachable(start):
    """Every object that public attributes and items lead to."""
    seen, pending = {}, [start]
    while pending:
        if id(thing := pending.pop()) in seen:
            continue
        seen[id(thing)] = thing
        assert len(seen) < 50_000, f"a property makes new objects without end: {thing!r}"
        if hasattr(thing, "items") and hasattr(thing, "keys") and not isinstance(thing, type):
            pending += [*thing.keys(), *thing.values()]
        elif isinstance(thing, list | tuple | set | frozenset):
            pending += thing
        if type(thing).__module__.startswith("pipe_lang."):
            pending += (getattr(thing, name, None) for name in dir(thing) if name[0] != "_")
    return list(seen.values())


def test_a_task_leads_to_no_key_variable_or_wider_scope(operator):
    def leaks(start):
        return {
            type(each).__name__
            for each in reachable(start)
            if each is operator.sandbox.root or each == CANARY or isinstance(each, Core)
        }

    task = operator.task
    with task.threads.under(operator.sandbox.root), task.sandbox.narrowed(PRESETS["networked"]):
        assert leaks(task) == set() and task.variable("PLAIN") is None
        assert leaks(operator) == {"Operator", "Scope", "str"}
        with pytest.raises(AttributeError, match="cannot set"):
            task.gate.observer = print
        with pytest.raises(AttributeError, match="frozen"):
            task.gate.chain[0].profile = PRESETS["none"]
        with pytest.raises(TypeError, match="does not offer"):
            task.gated(Files)


def test_a_task_that_goes_under_a_wider_scope_keeps_its_limits(operator, pipe):
    task = operator.task
    with task.threads.under(operator.sandbox.root):
        wider = task.threads.scope
        with task.sandbox.narrowed(PRESETS["strict"]), task.threads.under(wider):
            with pytest.raises(Refusal, match="blocked by profile 'strict'"):
                task.files.write("write_file", "a.txt", b"narrow")
            assert not (pipe.folder / "a.txt").exists()
        task.files.write("write_file", "a.txt", b"wide")
    assert (pipe.folder / "a.txt").read_text() == "wide"
