"""From a program and a chain to the request that a monitor carries out."""

import functools
import os
import tempfile
import threading
from collections.abc import Callable, Mapping

from pipe_lang.core.environment import (
    CEILING_VARIABLE,
    HELD_VARIABLE,
    MACHINE_CEILING,
    STATE_VARIABLE,
)
from pipe_lang.core.policy.launch import Facts, Rights, plan_for, rights_of
from pipe_lang.core.policy.paths import within, within_any
from pipe_lang.core.policy.protected import RUN_FOLDER_START
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.git import Repositories
from pipe_lang.drivers.files.protected import ProtectedPaths
from pipe_lang.errors import Refusal
from pipe_lang.jail.launch import homes, needs, packages, repositories, server_code
from pipe_lang.jail.launch.child import Launch
from pipe_lang.jail.launch.child_broker import Shared
from pipe_lang.jail.launch.watching import watched
from pipe_lang.jail.monitor.wire import SpawnRequest
from pipe_lang.records import replace

_CERTIFICATE = "pipe-ca.pem"
# A wget that is built with GnuTLS takes its CAs from no variable.
_WGETRC = "wgetrc"
# A child's environment is built from nothing. These are kept from ours.
_BASICS = ("PATH", "LANG", "LANGUAGE", "TZ", *needs.CA_VARIABLES)
# An unconfined server runs as its user, and may need the company's proxy to fetch itself.
_OF_THE_USER = ("HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
# Each names a file of CAs to some program.
_CA_FILES = (
    *(name for name in needs.CA_VARIABLES if name != "SSL_CERT_DIR"),
    *("PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "HTTPLIB2_CA_CERTS"),
    *("NIX_SSL_CERT_FILE", "npm_config_cafile"),
)


class Preparation:
    """Works out each child's plan, private folder and environment."""

    def __init__(
        self, core: Core, shared: Shared, run_folder: str, warn: Callable[[str], None]
    ) -> None:
        self._warn = warn
        self._core = core
        self._environment = core.environment
        self._shared = shared
        self._run_folder = run_folder
        self._system: list[str] = []
        self._folders_of_commands: dict[tuple[Rights, str], str] = {}
        # Asked once: a repository that turns up later in the run is a child's own.
        self._may_hold_repository = functools.cache(self._find_repositories)
        self._making_folder = threading.Lock()
        core.part(ProtectedPaths).add(run_folder)

    def spawn_request(self, launch: Launch, chain: Chain, back_end: str) -> SpawnRequest:
        """Raises OSError."""
        of_host, rights = self._environment.of_host, rights_of(chain)
        cwd = self._start_folder(launch, rights)
        private = self._private_folder(launch, rights, chain.caller) if rights else None
        lasting = self._lasting_home(launch, chain, rights) if rights else None
        if rights and private and not chain.own:
            given = self._variables_under_ceiling(launch, chain, private)
        elif rights and private:
            home = lasting or f"{private}/home"
            self._furnish(home, rights, may_be_stale=bool(lasting))
            given = _variables_for_jail(of_host, private) | {"HOME": home}
        elif launch.is_server:
            given = _variables_for_unconfined_server(of_host)
        else:
            given = dict(self._environment.passed(chain))
        cache = launch.package and packages.cache_for(
            launch.package, chain, self._environment, is_download=launch.is_download
        )
        given.update(cache.variables if cache else {})
        if private and launch.is_download and launch.package and launch.package.run.kind == "pnpm":
            # It lists the folder that it starts in, which a download may not read.
            cwd = private
        plan = None
        if rights and private:
            facts = self._facts(launch, chain, rights, private, cache)
            if lasting:
                facts = facts._replace(private=[*facts.private, lasting])
            plan = plan_for(rights, facts)._replace(reserved_ports=self._core.gate.reserved_ports)
            if self._core.gate.observer and back_end == "supervised":
                # A server's own code is not among these: it is readable only by a grant.
                needed, _ = self._needs(replace(launch, is_server=False), chain)
                plan = watched(plan, [*needed, *(cache.needs if cache else ())])
            if back_end == "seatbelt" and plan.connect == "none" and plan.listen != "none":
                self._warn("children cannot listen: Seatbelt cannot hold them to listed addresses")
            if plan.connect != "all":
                # With a search list, each failed look-up would be tried under further names.
                given["LOCALDOMAIN"] = "."
        stated = {name: _with_folders(value, given) for name, value in chain.variables.items()}
        own = {name: _with_folders(value, given) for name, value in launch.variables.items()}
        launch = replace(launch, variables={**given, **stated, **own, **_about_ceilings(chain)})
        programs = cache and cache.programs
        if launch.code and launch.others_write:
            launch = self._guarded(launch, launch.code, cwd, private, has_runner=not programs)
        if programs:
            argv, variables = packages.without_runner(
                launch.argv, launch.program, launch.variables, programs, self._environment
            )
            launch = replace(launch, argv=argv, program=argv[0], variables=variables)
        argv = self._from_anywhere(launch) if rights and rights.sandbox_folder else launch.argv
        concealed = functools.partial(self._environment.vault.concealed, chain=chain)
        return SpawnRequest(
            program=launch.program,
            argv=tuple(map(concealed, argv)),
            variables={name: concealed(value) for name, value in launch.variables.items()},
            cwd=cwd,
            plan=plan,
            back_end=back_end,
            seconds=None if launch.is_server and not launch.is_download else chain.limited(None),
            ends_as_one=launch.is_server,
        )

    def _variables_under_ceiling(
        self, launch: Launch, chain: Chain, private: str
    ) -> dict[str, str]:
        """With no profile, a child keeps of the user's own what the ceilings leave it."""
        of_host = self._environment.of_host
        if not chain.passes_variables:
            given = _basics(of_host) | {"HOME": self._environment.home}
        elif launch.is_server:
            given = _variables_for_unconfined_server(of_host)
        else:
            given = dict(self._environment.passed(chain))
        if chain.protects_paths:
            given |= {"HOME": f"{private}/home", "TMPDIR": f"{private}/tmp"}
        # A Pipe in the jail may write neither our trails nor our private folders.
        return given | {STATE_VARIABLE: f"{private}/state"}

    def confined(self, request: SpawnRequest) -> SpawnRequest:
        """With what only a child that is really held to its plan may be given."""
        if request.plan is None or request.plan.connect != "inspected":
            return request
        files = (f"{request.plan.private[0]}/{name}" for name in (_CERTIFICATE, _WGETRC))
        return request._replace(variables=_variables_for_inspection(request.variables, *files))

    def _find_repositories(self, grant: str) -> bool:
        """Protect those around a write grant now: the supervisor may be unable to read them."""
        protected = self._core.part(ProtectedPaths)
        known = Repositories(protected.git_user, self._shared.made.identities)
        for path in known.controls_around(grant):
            protected.add(path)
        return repositories.may_hold_repository(grant)

    def _guarded(
        self,
        server: Launch,
        code: server_code.ServerCode,
        cwd: str,
        private: str | None,
        *,
        has_runner: bool,
    ) -> Launch:
        """The server, started so that it loads nothing from where others write, or else named."""

        def is_exposed(path: str) -> bool:
            real = os.path.realpath(path)
            return any(within(real, root) or within(root, real) for root in server.others_write)

        home, name = self._environment.home, server.name or server.argv[0]
        beside = (p for each in server.scripts for p in server_code.beside_script(each, home)[1])
        places = (*code.scripts, *code.places, *beside, server.program)
        is_configured = server.name is not None and not server.is_download
        if is_configured and (place := next(filter(is_exposed, places), None)):
            self._warn(
                f"server '{name}' loads code from '{place}', where another server can write, so "
                "that one could run code with its rights; install it elsewhere, or narrow write"
            )
        search = server.variables.get("PATH", os.defpath)
        search = server_code.writable_last(search, server.others_write, server.program)
        given = {**server.variables, "PATH": search}
        if not (is_exposed(cwd) or is_exposed(code.folder)):
            return replace(server, variables=given)
        argv, program = code.guarded_argv, server.program
        if has_runner and code.npx and (npx := self._environment.find_program(code.npx, search)):
            folder = tempfile.mkdtemp(dir=private or self._run_folder)
            wrapper = server_code.write_npx_wrapper(folder, npx, search)
            program = wrapper if argv[0] == code.npx else program
            argv = [wrapper if word == code.npx else word for word in argv]
            given["PATH"] = f"{folder}{os.pathsep}{search}"
            if os.path.exists(f"{cwd}/.npmrc"):
                self._warn(
                    f"server '{name}' ignores '{cwd}/.npmrc', which others can write; "
                    "give it those settings as npm_config_* variables"
                )
        given = code.guarded_variables | given
        return replace(server, argv=tuple(argv), program=program, variables=given)

    def _from_anywhere(self, launch: Launch) -> tuple[str, ...]:
        """Its words, with a server's script named in full, since it starts in another folder."""
        base = launch.folder or self._environment.cwd
        paths = (os.path.join(base, word) for word in launch.argv)
        return tuple(
            path if launch.scripts and os.path.realpath(path) in launch.scripts else word
            for word, path in zip(launch.argv, paths, strict=True)
        )

    def _start_folder(self, launch: Launch, rights: Rights | None) -> str:
        if not (folder := rights and rights.sandbox_folder):
            return launch.folder or self._environment.cwd
        if os.path.realpath(folder) != folder:
            raise Refusal(f"the sandbox folder '{folder}' is a link", "remove the link")
        os.makedirs(folder, exist_ok=True)
        return folder if launch.is_server else launch.folder or folder

    def _private_folder(self, launch: Launch, rights: Rights, caller: str) -> str:
        """A caller's commands with the same rights share one, to find what the last left there."""
        if launch.is_server:
            return self._new_folder(rights)
        with self._making_folder:
            if (rights, caller) not in self._folders_of_commands:
                self._folders_of_commands[rights, caller] = self._new_folder(rights)
            return self._folders_of_commands[rights, caller]

    def _new_folder(self, rights: Rights) -> str:
        folder = tempfile.mkdtemp(prefix="", dir=self._run_folder)
        os.mkdir(f"{folder}/home")
        os.mkdir(f"{folder}/tmp")
        if rights.inspection:
            from pipe_lang.drivers.net.relay.authority import Authority

            with open(f"{folder}/{_CERTIFICATE}", "xb") as file:
                file.write(self._core.part(Authority).certificate)
            with open(f"{folder}/{_WGETRC}", "xb") as file:
                file.write(os.fsencode(f"ca_certificate = {folder}/{_CERTIFICATE}\n"))
        return folder

    def _lasting_home(self, launch: Launch, chain: Chain, rights: Rights) -> str | None:
        if not (own := chain.own):
            return None
        for entry in own[1:]:
            if entry.profile.home not in (None, own[0].profile.home):
                self._warn(f"home in profile '{entry.name}' is ignored: state it in the first one")
        if launch.is_download:
            return None
        # No argument holds a NUL, so this cannot be taken for one.
        caller = (f"\0{chain.caller}",) if chain.caller else ()
        if launch.home:
            is_widest = rights == rights_of(launch.scope.chain.joined(chain.of_caller()))
            return homes.lasting_home(self._core, *launch.home, *caller) if is_widest else None
        # Each server has its own, or one could read another's login and plant code for it.
        owner = ((launch.name,) if launch.name else launch.argv) if launch.is_server else ()
        return rights.home and homes.lasting_home(self._core, rights.home, *owner, *caller)

    def _furnish(self, home: str, rights: Rights, *, may_be_stale: bool) -> None:
        """Put our own files into a home."""
        if not (rights.deny or rights.hide or may_be_stale):
            return
        name, tops = ".config/git/ignore", repositories.tops(self._environment.cwd, rights.read)
        try:
            homes.put_file(home, name, repositories.ignore_file(rights, tops))
        except OSError as error:
            self._warn(
                f"cannot write '{home}/{name}' ({error.strerror}; links are not followed there), "
                "so git may stop at a denied file"
            )

    def _facts(
        self,
        launch: Launch,
        chain: Chain,
        rights: Rights,
        private: str,
        cache: packages.Cache | None,
    ) -> Facts:
        cwd = self._environment.cwd
        needed, sources = ([], []) if "/" in rights.read else self._needs(launch, chain)
        tops = repositories.tops(cwd, rights.read)
        work_trees = [(top, it) for top in tops if (it := repositories.repository_of_linked(top))]
        for _, repository in work_trees:
            for path in repositories.controls(repository):
                self._core.part(ProtectedPaths).add(path)
        granted = rights.read | rights.write
        with_repositories = list(filter(self._may_hold_repository, rights.write))
        return Facts(
            cwd=cwd,
            needs=[
                *needed,
                *(cache.needs if cache else ()),
                *map(os.path.realpath, _ceilings(chain)),
            ],
            sources=sources,
            private=[private, cache.folder] if cache and cache.folder else [private],
            missing={path for path in granted if not os.path.lexists(path)},
            diverted={path for path in granted if os.path.realpath(path) != path},
            work_trees=work_trees,
            protected=self._core.part(ProtectedPaths).all,
            trails=self._core.trail.names,
            sealed=self._sealed(launch),
            holds_repository=bool(with_repositories),
            git_user=self._core.part(ProtectedPaths).git_user,
            own_repositories=frozenset(self._shared.made.identities),
        )

    def _sealed(self, launch: Launch) -> list[str]:
        """Sealing makes the supervisor judge every open, so it is done only where it can matter.

        A command acts for the program, which may read its own children's temporary folders.
        """
        lasting = [self._core.part(ProtectedPaths).sealed, self._core.part(ProtectedPaths).copies]
        if launch.is_server:
            return [*lasting, os.path.join(os.path.dirname(self._run_folder), RUN_FOLDER_START)]
        # Even before it exists, since another run may make it while this child lives.
        return lasting

    def _needs(self, launch: Launch, chain: Chain) -> tuple[list[str], list[str]]:
        self._system = self._system or needs.system_paths()
        found = needs.Needs(self._environment, chain, self._system, _search_path(launch))
        found.add_certificates(self._environment.of_host)
        own, mentioned = needs.programs(launch.argv)
        if launch.package:
            # It goes on to start one of these, which it looks for on the PATH.
            mentioned += ["node", "python3"]
            mentioned += [f"{os.path.dirname(launch.program)}/{name}" for name in ("bun", "uv")]
        for program in filter(None, map(found.find_program, own)):
            found.add_installation(program)
        if launch.name:
            # Where its own PATH lacks the program, that was found on ours.
            found.add_installation(launch.program)
        inner = needs.words_in_scripts([*launch.argv[:2], *own, *mentioned], self._environment.cwd)
        for word in {*mentioned, *inner}:
            found.add_mentioned(word)
        if not launch.is_server:
            return list(found.paths), []
        code, sources = self._own_code(launch, chain, mentioned)
        return [*found.paths, *code], sources

    def _own_code(
        self, server: Launch, chain: Chain, mentioned: list[str]
    ) -> tuple[list[str], list[str]]:
        """A server's script or package, as far as it could be read when it was declared."""
        environment = self._environment
        found, sources = needs.Needs(environment, chain, self._system, _search_path(server)), []
        found.add_certificates(server.variables)
        for program in filter(None, map(found.find_program, mentioned)):
            found.add_installation(program)
        for script in server.scripts:
            whole, folders = server_code.beside_script(script, environment.home)
            sources += folders
            for path in whole:
                found.add(path)
        if server.package:
            for path in ("node_modules", *packages.archives(server.argv)):
                found.add(os.path.join(server.folder or environment.cwd, path))
        return (
            [path for path in found.paths if within_any(path, server.readable_then)],
            [path for path in sources if within_any(path, server.readable_then)],
        )


def _ceilings(chain: Chain) -> list[str]:
    return list(dict.fromkeys(entry.ceiling for entry in chain.ceilings))


def _about_ceilings(chain: Chain) -> dict[str, str]:
    """For a Pipe that the child starts, which is under the same ceilings."""
    files = _ceilings(chain)
    about = {CEILING_VARIABLE: files[-1]} if files and files[-1] != MACHINE_CEILING else {}
    return about | ({HELD_VARIABLE: "\n".join(files)} if files and chain.needs_jail else {})


def _search_path(launch: Launch) -> str | None:
    """A program's own servers choose their variables, which must not make anything readable."""
    return launch.variables.get("PATH") if launch.name else None


def _with_folders(value: str, given: Mapping[str, str]) -> str:
    """A profile cannot know the child's own folders, and Java must be told of them."""
    for name in ("HOME", "TMPDIR"):
        value = value.replace(f"${{pipe:{name}}}", given.get(name, ""))
    return value


def _basics(of_host: Mapping[str, str]) -> dict[str, str]:
    kept = {n: v for n, v in of_host.items() if n in _BASICS or n.startswith("LC_")}
    return {"PATH": os.defpath} | kept


def _variables_for_unconfined_server(of_host: Mapping[str, str]) -> dict[str, str]:
    return _basics(of_host) | {n: of_host[n] for n in (*_OF_THE_USER, *_PROXIES) if n in of_host}


def _variables_for_jail(of_host: Mapping[str, str], private: str) -> dict[str, str]:
    return _basics(of_host) | {"TMPDIR": f"{private}/tmp"}


def _variables_for_inspection(
    given: Mapping[str, str], certificate: str, wgetrc: str
) -> dict[str, str]:
    """It trusts the run's CA, and leaves the operator's proxy to the gate."""
    direct = {n: v for n, v in given.items() if n not in (*_PROXIES, "ALL_PROXY", "all_proxy")}
    return direct | dict.fromkeys(_CA_FILES, certificate) | {"SYSTEM_WGETRC": wgetrc}
