name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The last one is the default. The other is for the packaging check.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.13
            3.11
      # `make conformance` and the browser's sandbox need them, and Ubuntu 24.04 withholds them.
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # The runner has conda, with which the tests install Valkey, nginx and toolchains.
      - run: .ci/run
        env:
          CONDA: conda
