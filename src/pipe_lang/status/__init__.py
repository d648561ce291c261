"""What `--status` shows to a supervisor, a load balancer and Prometheus.

`server` answers `/healthz`, `/readyz` and `/metrics`. `metrics` counts the gate's entries. Without
the flag, neither is loaded.
"""
