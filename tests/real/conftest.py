"""Real third-party programs. `make test-real` installs them, and runs these with no network."""

import os
import socket

import pytest


@pytest.fixture(autouse=True, scope="session")
def only_loopback():
    """Such programs may call home."""
    interfaces = {name for _, name in socket.if_nameindex() if _is_routed(name)}
    assert not interfaces and os.geteuid() != 0, "run these through `make test-real`"


def _is_routed(interface):
    with open("/proc/net/route") as routes:
        return interface != "lo" and any(line.split()[0] == interface for line in routes)
