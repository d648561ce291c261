#!/usr/bin/env bash
# Puts a real Valkey and a real nginx in FOLDER/bin, from conda-forge. It starts neither.
set -euo pipefail
folder=${1:?usage: install.sh FOLDER}
conda=${CONDA:-micromamba}

if ! command -v "$conda" >/dev/null; then
    echo "No $conda to install Valkey and nginx with: install micromamba, or try CONDA=conda" >&2
    exit 1
fi
"$conda" create --yes --quiet --prefix "$folder/env" \
    --override-channels --channel conda-forge valkey-server nginx

mkdir -p "$folder/bin"
for program in valkey-server nginx; do
    # conda-forge's bin/nginx is a script that adds a configuration of its own.
    place=$([[ -x $folder/env/sbin/$program ]] && echo sbin || echo bin)
    ln -sf "../env/$place/$program" "$folder/bin/$program"
done
chmod -R a+rX "$folder"
"$folder/bin/valkey-server" --version
"$folder/bin/nginx" -v
