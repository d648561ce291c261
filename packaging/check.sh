#!/usr/bin/env bash
# Installs a wheel, an sdist and a git URL into clean environments outside the checkout, on the
# oldest and the newest Python. Runs tests/installed against each, and tests/language on the newest.
set -euo pipefail
cd "$(dirname "$0")/.."

uv=$PWD/.fixtures/venv/bin/uv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints the path of that version of Python, which it installs if there is none.
python_of() {
    local version=$1 own=$PWD/.fixtures/python$1 candidate
    for candidate in "python$version" "$own/bin/python" \
        "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
        "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
    done
    if command -v "${CONDA:-micromamba}" >/dev/null; then
        "${CONDA:-micromamba}" create --yes --quiet --prefix "$own" \
            --override-channels --channel conda-forge "python=$version" >&2 || return
        echo "$own/bin/python"
    else
        echo "No Python $version: put python$version or micromamba on PATH." >&2
        return 1
    fi
}

# The work tree as git would give it, with the changes that are not committed yet.
snapshot() { git --git-dir="$work/pipe.git" --work-tree=. "$@"; }
git init --quiet --bare --initial-branch=main "$work/pipe.git"
snapshot add --all
snapshot -c user.name=check -c user.email=check@invalid -c commit.gpgsign=false \
    commit --quiet --no-verify --message=snapshot

# The wheel is built from the sdist.
"$uv" build --quiet --python .venv/bin/python --out-dir "$work/dist"
wheel=$(echo "$work"/dist/*.whl)
sdist=$(echo "$work"/dist/*.tar.gz)

for version in 3.11 3.13; do
    python=$(python_of "$version")
    for source in "wheel=$wheel" "sdist=$sdist" "git=git+file://$work/pipe.git"; do
        environment=$work/environments/${source%%=*}-$version
        "$uv" venv --quiet --python "$python" "$environment"
        "$uv" pip install --quiet --python "$environment" "${source#*=}"
    done
done

PIPE_ENVIRONMENTS=$work/environments .venv/bin/pytest -q -n 2 tests/installed

# Generated code leans on CPython's ways, which change between versions.
newest=$work/environments/wheel-3.13
"$uv" pip install --quiet --python "$newest" "${wheel}[dev]"
"$newest/bin/pytest" -q -n 2 tests/language
