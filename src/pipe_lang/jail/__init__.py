"""Trusted: starting children, and holding them to their profile.

`processes` admits a command or a server. `launch/` runs in Pipe's process: it works out the child's
plan and answers the questions of its monitor. `monitor/` runs outside it, and has the kernel
enforce that plan.
"""
