#!/usr/bin/env bash
# What tests/real/test_builds.py builds with, and the packages that its loopback registry serves.
set -euo pipefail
cd "$1"

"$PYTHON" -m pip download --quiet --disable-pip-version-check --only-binary :all: --dest wheels \
    pytest==8.4.2 python-dotenv==1.1.1

# The lock file keeps no addresses, so `npm ci` asks whichever registry its user has chosen.
mkdir -p web tarballs
echo '{"name": "web", "private": true, "type": "module"}' > web/package.json
(cd web && npm install --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error \
    --omit-lockfile-registry-resolved --cache ../npm-cache vite@6.3.5 vitest@3.2.4)
"$PYTHON" - <<'END'
import base64, json, pathlib, shutil
for place, package in json.load(open("web/package-lock.json"))["packages"].items():
    if place and pathlib.Path("web", place).is_dir():
        kind, _, digest = package["integrity"].partition("-")
        digest = base64.b64decode(digest).hex()
        cached = f"npm-cache/_cacache/content-v2/{kind}/{digest[:2]}/{digest[2:4]}/{digest[4:]}"
        name = place.rpartition("node_modules/")[2].replace("/", "+")
        shutil.copy(cached, f"tarballs/{name}@{package['version']}.tgz")
END
rm -rf npm-cache web/node_modules

# Toolchains outside the system's folders, where a version manager would put them.
"${CONDA:-micromamba}" create --yes --quiet --prefix "$PWD/toolchains" \
    --override-channels --channel conda-forge 'rust=1.89.*' 'go-nocgo=1.24.*'
