"""A real Valkey on a free loopback port, which a test can kill and start again."""

import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import valkey

SERVER = Path(__file__).resolve().parents[2] / ".fixtures/team/bin/valkey-server"


class Valkey:
    """Use it with `with`. `tls` is the paths of a certificate and its key.

    `base` is a configuration file, which then decides all but the address, folder and password.
    """

    def __init__(self, folder, *, password="", tls=None, appendfsync="always", base=None):
        self.folder, self.password, self.tls = Path(folder), password, tls
        self._persistence = {"save": "", "appendonly": "yes", "appendfsync": appendfsync}
        if base:
            lines = (shlex.split(line, comments=True) for line in base.read_text().splitlines())
            self._persistence = dict(filter(None, lines))
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    @property
    def url(self):
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        return f"valkey{'s' if self.tls else ''}://{login}127.0.0.1:{self.port}"

    def client(self):
        return valkey.Valkey(
            "127.0.0.1",
            self.port,
            password=self.password or None,
            ssl=bool(self.tls),
            ssl_cert_reqs="none",
            ssl_check_hostname=False,
            decode_responses=True,
            socket_timeout=10,
        )

    def start(self):
        """With the data that it had. Returns once it answers."""
        program = str(SERVER) if SERVER.exists() else shutil.which("valkey-server")
        assert program, "there is no valkey-server: run make test-team, which installs one"
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = self._persistence | {"bind": "127.0.0.1", "port": self.port, "dir": self.folder}
        settings |= {"logfile": self.folder / "log", "requirepass": self.password}
        if self.tls:
            settings |= {"port": 0, "tls-port": self.port, "tls-auth-clients": "no"}
            settings |= {"tls-cert-file": self.tls[0], "tls-key-file": self.tls[1]}
        config = self.folder / "valkey.conf"
        config.write_text("".join(f'{name} "{value}"\n' for name, value in settings.items()))
        self._process = subprocess.Popen([program, config], stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"Valkey did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.02)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        """It keeps its connections, and answers nothing until `thaw`."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def _answers(self):
        try:
            with self.client() as client:
                client.dbsize()
        except valkey.ConnectionError:
            return False
        return True

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
