#!/usr/bin/env bash
# Coding agents and an agent library. Nothing of theirs runs here, since they may call home.
set -euo pipefail
cd "$1"

"$PYTHON" -m venv --without-pip venv
"$PYTHON" -m pip --python venv/bin/python install --quiet --only-binary :all: \
    'pydantic-ai-slim[openai,anthropic,google]==2.84.0' &
npm install --global --prefix "$PWD/npm" --ignore-scripts --no-audit --no-fund \
    @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0
wait $!

# What Claude Code's install script does: put this platform's program in the place of a stub.
cd npm/lib/node_modules/@anthropic-ai/claude-code
ln -f "$(ls node_modules/@anthropic-ai/claude-code-*/claude | head -n 1)" bin/claude.exe
