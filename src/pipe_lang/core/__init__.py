"""Trusted: deciding and recording. Every right is decided here.

    policy/   pure decisions: profile keys, the chain of profiles, the ledger, launch plans
    quotas/   the counts that outlast a run, in SQLite or Valkey
    gate      judges each effect against the calling thread's chain, and records it in the `trail`
    sandbox   registers and enters profiles
    threads   gives each thread a scope, and cancels it; `limits` and `loop` build on it

`tool_admission` is the only way to run a tool. `environment`, `vault` and `masking` hold the
operator's variables and secrets. `state.Core` ties one runtime's parts together. The drivers and
the jail build on it, and all other code gets one of the two `handles`.
"""
