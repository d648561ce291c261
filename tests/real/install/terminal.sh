#!/bin/bash
# vim and less, from the system or else from conda-forge.
set -eu
if command -v vim >/dev/null && command -v less >/dev/null; then
    exit 0
elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    "$(dirname "$0")/../apt.sh" vim less
else
    "${CONDA:-micromamba}" create --yes --quiet --prefix "$1/tools" --override-channels --channel conda-forge \
        'vim=9.*' 'less>=590'
fi
