"""`pipe learn`: from one run of a trusted program to the smallest profile that it needs.

The `observer` watches the gate and notes the run's `needs`. `profile` and `files` turn those into
keys, and `profile_file` writes them.
"""
