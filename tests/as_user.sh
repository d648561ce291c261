#!/usr/bin/env bash
# Runs a command from the checkout's top as an ordinary user, with a scratch home:
#
#     tests/as_user.sh .venv/bin/pytest -q tests/guards
#
# Root passes every permission check, so some faults show only this way. Root becomes `nobody`,
# who can read the checkout but not write it. Any other user stays who they are.
set -euo pipefail
cd -P "$(dirname "$0")/.."

as_nobody=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)

# Prints the outermost folder above a path that `nobody` cannot enter, if there is one.
closed_folder_above() {
    local folder=$1 closed=
    while folder=$(dirname "$folder") && [[ $folder != / ]]; do
        "${as_nobody[@]}" test -x "$folder" || closed=$folder
    done
    echo "$closed"
}

# Python or the checkout may lie in a closed folder such as /root. In this mount namespace alone,
# that folder is covered by one that holds only those two, read-only. No file's mode changes.
mount_python_and_checkout() {
    local view=$1 python path closed
    local -A covered=()
    python=$(.venv/bin/python -c 'import os, sys; print(os.path.realpath(sys.base_prefix))')
    mount -t tmpfs -o mode=755 tmpfs "$view"
    shopt -s dotglob
    for path in "$python" "$PWD"/*; do
        closed=$(closed_folder_above "$path")
        [[ $closed && -e $path ]] || continue
        covered[$closed]=1
        mkdir -p "$view$(dirname "$path")"
        if [[ -d $path ]]; then mkdir -p "$view$path"; else touch "$view$path"; fi
        mount --bind -o ro "$path" "$view$path"
    done
    for closed in "${!covered[@]}"; do
        mount --rbind "$view$closed" "$closed"
    done
    cd "$PWD"
}

if [[ ${1-} == --in-namespace ]]; then
    umask 022
    mount_python_and_checkout "$2"
    exec "${as_nobody[@]}" env USER=nobody LOGNAME=nobody "${@:3}"
fi

(($#)) || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2; exit 2; }
scratch=$(mktemp -d /tmp/pipe.XXXX)
# Tests leave unreadable folders behind.
trap '((EUID == 0)) || chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
mkdir "$scratch/home"
command=(
    env -u XDG_CACHE_HOME -u XDG_CONFIG_HOME -u XDG_DATA_HOME -u XDG_STATE_HOME -u XDG_RUNTIME_DIR
    -u TMPDIR HOME="$scratch/home" HYPOTHESIS_STORAGE_DIRECTORY="$scratch/home/.hypothesis"
    PYTEST_ADDOPTS="-p no:cacheprovider --basetemp=$scratch/tmp ${PYTEST_ADDOPTS-}" "$@"
)
if ((EUID == 0)); then
    mkdir "$scratch/view"
    chown nobody: "$scratch" "$scratch/home"
    command=(unshare --mount bash tests/as_user.sh --in-namespace "$scratch/view" "${command[@]}")
fi
"${command[@]}"
