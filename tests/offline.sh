#!/usr/bin/env bash
# Runs a command as an ordinary user, with a scratch home, in a network namespace with only loopback:
#
#     tests/offline.sh .venv/bin/pytest -q tests/real
set -euo pipefail
cd -P "$(dirname "$0")/.."

if [[ ${1-} != --in-namespace ]]; then
    ((EUID == 0)) && exec unshare --net bash tests/offline.sh --in-namespace "$@"
    exec unshare --map-current-user --keep-caps --net bash tests/offline.sh --in-namespace "$@"
fi
# SIOCSIFFLAGS, so that `ip` need not be installed.
.venv/bin/python -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
((EUID == 0)) && exec tests/as_user.sh "${@:2}"
exec setpriv --inh-caps=-all --ambient-caps=-all tests/as_user.sh "${@:2}"
