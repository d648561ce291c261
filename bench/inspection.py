"""What inspection adds to a child's HTTPS request, against the same child in a jail without it."""

import json
import multiprocessing
import ssl
import statistics
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from measuring import PIPE, print_table, verdict, workplace

GOAL_MILLISECONDS = 3
ROUNDS = 3
LARGE_MEGABYTES = 64
PROGRAM = f'print (exec "{sys.executable} -IS client.py $PORT").output'
CLIENT = """
import http.client, json, os, ssl, statistics, sys, time
context = ssl.create_default_context()
def connect():
    return http.client.HTTPSConnection("127.0.0.1", int(sys.argv[1]), context=context)
def seconds(connection, path="/"):
    start = time.perf_counter()
    connection.request("GET", path, headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
    response = connection.getresponse()
    assert response.status == 200
    while response.read(2**20):
        pass
    return time.perf_counter() - start
kept = connect()
seconds(kept)
print(json.dumps([
    statistics.median(seconds(kept) for _ in range(1000)),
    statistics.median(seconds(connect()) for _ in range(50)),
    seconds(kept, "/large"),
]))
"""
TOKEN = "canary-for-the-benchmark"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        pieces = [bytes(2**20)] * LARGE_MEGABYTES if self.path == "/large" else [b"x" * 1024]
        self.send_response(200 if self.headers["Authorization"] == f"Bearer {TOKEN}" else 401)
        self.send_header("Content-Length", sum(map(len, pieces)))
        self.end_headers()
        self.wfile.writelines(pieces)

    def log_message(self, *_):
        pass


def new_server(authority):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return server


def measure(folder, variables, profile):
    (folder / "profile.json").write_text(json.dumps(profile))
    words = [PIPE, "--sandbox-profile", "profile.json", "-c", PROGRAM]
    return json.loads(
        subprocess.check_output(words, cwd=folder, env=variables, stderr=subprocess.DEVNULL)
    )


def main():
    authority = trustme.CA()
    server = new_server(authority)
    serving = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    serving.start()
    plain = {"network_whitelist": ["127.0.0.1"], "env": ["PORT", "TOKEN"], "audit_log": True}
    inspected = plain | {"secrets": {"TOKEN": ["127.0.0.1"]}}
    with server, workplace() as (folder, variables):
        (folder / "client.py").write_text(CLIENT)
        authority.cert_pem.write_to_path(ca := folder / "ca.pem")
        variables |= {"SSL_CERT_FILE": str(ca), "TOKEN": TOKEN, "PORT": str(server.server_port)}
        rounds = [
            [measure(folder, variables, p) for p in (plain, inspected)] for _ in range(ROUNDS)
        ]
    serving.kill()
    rows = []
    for kind, work in enumerate(
        ("Kept connection", "New connection", f"{LARGE_MEGABYTES} MiB reply")
    ):
        without, with_it = (
            statistics.median(r[side][kind] for r in rounds) * 1000 for side in (0, 1)
        )
        added = with_it - without
        goal = "" if kind else f"under {GOAL_MILLISECONDS} ms: {verdict(added < GOAL_MILLISECONDS)}"
        rows.append([work, f"{without:.2f} ms", f"{with_it:.2f} ms", f"{added:+.2f} ms", goal])
    print_table(["HTTPS request", "Confined", "Inspected, with a secret", "Added", "Goal"], rows)


if __name__ == "__main__":
    main()
