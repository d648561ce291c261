"""Gateway replicas behind a real nginx, set up by the files of `examples/team`."""

import hashlib
import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress

import trustme

from support.command import PIPE, ROOT
from support.valkey import Valkey

EXAMPLE = ROOT / "examples/team"
NGINX = ROOT / ".fixtures/team/bin/nginx"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def digest(token):
    return hashlib.sha256(token.encode()).hexdigest()


def free_ports(count):
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def filled(text, values):
    for old, new in values.items():
        assert old in text, f"the example no longer has {old}"
        text = text.replace(old, str(new))
    return text


def wait_until(is_up, process, log):
    deadline = time.monotonic() + 180
    while not is_up():
        assert process.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.05)


class Replica:
    """Runs the systemd unit's command line."""

    def __init__(self, team, number, port, status_port):
        self.port, self.status_port = port, status_port
        self.log = team.folder / f"replica{number}.log"
        self.process = None
        self._team = team

    def start(self):
        team, unit = self._team, (EXAMPLE / "pipe-gateway@.service").read_text()
        line = re.search(r"(?m)^ExecStart=(.*)", unit.replace("\\\n", ""))[1]
        places = {"/etc/pipe": team.settings, "/var/log/pipe": team.trails}
        ports = {"909%i": self.port, "946%i": self.status_port}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [PIPE, *shlex.split(filled(line, places | ports))[1:]],
                cwd=team.variables["HOME"],
                env=team.variables,
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def wait_until_ready(self):
        wait_until(lambda: self.page("/readyz"), self.process, self.log)

    def page(self, path):
        """Empty unless its status is 200."""
        with suppress(OSError), _DIRECT.open(f"http://127.0.0.1:{self.status_port}{path}") as page:
            return page.read().decode()
        return ""

    def metric(self, name):
        """The sum of its samples."""
        values = re.findall(rf"(?m)^{name}(?:\{{.*\}})? (\S+)$", self.page("/metrics"))
        return sum(map(float, values))

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Team:
    """Write servers.json and team.toml in `settings`, and then use it with `with`."""

    def __init__(self, folder, replicas):
        self.folder = folder
        self.settings, self.trails, home = (folder / name for name in ("etc", "trails", "home"))
        for each in (self.settings / "tls", self.trails, home):
            each.mkdir(parents=True)
        self.valkey = Valkey(folder / "valkey", password="canary", base=EXAMPLE / "valkey.conf")
        self.port, *ports = free_ports(7)
        self.url = f"https://localhost:{self.port}/mcp"
        # The nginx file lists three. One that is not started is one that is down.
        self._listed = [Replica(self, n, ports[n], ports[n + 3]) for n in range(3)]
        self.replicas = self._listed[:replicas]
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(home)}
        self.variables["PIPE_LEDGER"] = self.valkey.url
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        issued = authority.issue_cert("localhost", "127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(self.settings / "tls/certificate.pem")
        issued.private_key_pem.write_to_path(self.settings / "tls/key.pem")
        self.tls = ssl.create_default_context(cafile=folder / "ca.pem")

    def pipe(self, *words):
        """The output of a command that must succeed."""
        command = [PIPE, *map(str, words)]
        return subprocess.check_output(command, env=self.variables, cwd=self.folder, text=True)

    def __enter__(self):
        with ExitStack() as running:
            running.enter_context(self.valkey)
            for replica in self.replicas:
                running.callback(replica.kill)
                replica.start()
            self._start_nginx(running)
            for replica in self.replicas:
                replica.wait_until_ready()
            self._running = running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def _start_nginx(self, running):
        program = str(NGINX) if NGINX.exists() else shutil.which("nginx")
        assert program, "there is no nginx: run make test-team, which installs one"
        (folder := self.folder / "nginx").mkdir()
        values = {"listen 443": f"listen 127.0.0.1:{self.port}", "/etc/pipe": self.settings}
        values |= {f":{9091 + n} ": f":{each.port} " for n, each in enumerate(self._listed)}
        (folder / "pipe.conf").write_text(filled((EXAMPLE / "nginx.conf").read_text(), values))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        # Under root it looks for a group `nobody`, which Debian lacks.
        user = "" if os.geteuid() else "user root; "
        (folder / "nginx.conf").write_text(
            f"{user}daemon off; master_process off; pid {folder}/pid;\n"
            "events { worker_connections 1000; }\n"
            f"http {{ access_log off; include {folder}/pipe.conf;\n"
            + "".join(f"{kind}_temp_path {folder}/{kind};\n" for kind in kinds)
            + "}\n"
        )
        log = folder / "log"
        command = [program, "-p", folder, "-e", log, "-c", folder / "nginx.conf"]
        nginx = running.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        running.callback(nginx.kill)
        wait_until((folder / "pid").exists, nginx, log)
