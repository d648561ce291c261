#!/usr/bin/env bash
# PostgreSQL: the machine's own if it has one, else Debian's, else conda-forge's. Fills $1/bin.
set -euo pipefail
installed() { compgen -G '/usr/lib/postgresql/*/bin/initdb' | tail -1; }

if ! installed >/dev/null && ((EUID == 0)) && command -v apt-get >/dev/null; then
    "$(dirname "$0")/../apt.sh" postgresql
fi
if initdb=$(installed); then
    ln -sfn "$(dirname "$initdb")" "$1/bin"
else
    "${CONDA:-micromamba}" create --yes --quiet --prefix "$1/conda" \
        --override-channels --channel conda-forge 'postgresql=15'
    ln -sfn "$1/conda/bin" "$1/bin"
fi
