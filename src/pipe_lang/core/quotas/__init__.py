"""Quotas: counts of tool calls and money that outlast a run, kept in a ledger that runs share.

    tool admission, payment --> quotas --> store --+--> sqlite_store   one machine
                                  ^                +--> valkey_store   many machines
                               address

`store` is the contract that both stores meet, and `address` reads `--ledger`. `quotas` holds one
runtime's leases, and retries what it could not write.

A reservation is charged in full in the step that grants it, and settling corrects the charge. So
nothing has to happen when a holder dies or a settlement cannot be written: the money stays spent.
The lease only tells others whether the money may yet come back, and so whether to wait for it.
"""
