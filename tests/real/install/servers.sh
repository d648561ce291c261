#!/usr/bin/env bash
# The packages of the MCP servers in tests/support/real_servers.py, for its loopback registry, and
# the other runners. No server runs here, since they may call home.
set -euo pipefail

if ! command -v chromium >/dev/null; then
    ((EUID == 0)) || { echo "Install Debian's chromium package first." >&2; exit 1; }
    "$(dirname "$0")/../apt.sh" chromium
fi
cd "$1"

# Each alone, as uvx installs them: they need not agree on versions.
download() {
    for package; do
        "$PYTHON" -m pip download --quiet --disable-pip-version-check --only-binary :all: \
            --dest wheels "$package"
    done
}
download markitdown-mcp==0.0.1a8 pip==25.2 &
first=$!
download mcp-server-git==2026.10.19 mcp-server-fetch==2026.10.24 mcp-server-time==2026.10.19 &
second=$!

mkdir -p npm tarballs
echo '{"private": true}' > npm/package.json
(cd npm && npm install --ignore-scripts --no-audit --no-fund --loglevel=error --cache cache \
    @modelcontextprotocol/server-{filesystem,memory,sequential-thinking,everything}@2026.8.31 \
    @modelcontextprotocol/server-postgres@0.6.2 @playwright/mcp@0.0.86 \
    chrome-devtools-mcp@1.13.0 @upstash/context7-mcp@4.7.1)
"$PYTHON" - <<'END'
import base64, json, os, shutil
index = {}
for place, package in json.load(open("npm/package-lock.json"))["packages"].items():
    if place and "integrity" in package and os.path.isdir(f"npm/{place}"):
        kind, _, digest = package["integrity"].partition("-")
        digest = base64.b64decode(digest).hex()
        cached = f"npm/cache/_cacache/content-v2/{kind}/{digest[:2]}/{digest[2:4]}/{digest[4:]}"
        shutil.copy(cached, f"tarballs/{digest[:32]}.tgz")
        manifest = json.load(open(f"npm/{place}/package.json"))
        manifest["dist"] = {"tarball": f"/tarballs/{digest[:32]}.tgz"}
        manifest["dist"]["integrity"] = package["integrity"]
        index.setdefault(manifest["name"], {})[manifest["version"]] = manifest
json.dump(index, open("npm.json", "w"))
END
rm -rf npm

npm install --global --prefix "$PWD/runners" --no-audit --no-fund --loglevel=error \
    --allow-scripts=bun pnpm@10.18.0 bun@1.5.0
"$PYTHON" -m venv --without-pip pipx
"$PYTHON" -m pip --python pipx/bin/python install --quiet pipx==1.8.0
wait $first
wait $second
