#!/usr/bin/env bash
# Installs Debian packages. The scripts in install/ run side by side, so they take turns here.
set -euo pipefail
exec 9<"$0"
flock 9
apt-get update -qq 9<&-
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" 9<&-
