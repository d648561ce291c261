#!/usr/bin/env bash
# The official TypeScript client and server of MCP, and a Node that is new enough for them.
set -euo pipefail
npm install --prefix "$1" --no-package-lock --no-audit --no-fund --loglevel=error \
    node@22 @modelcontextprotocol/client@2.6.0 @modelcontextprotocol/server@2.6.0 zod@4.6.7
