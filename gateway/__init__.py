"""The gateway: a client of the cluster that serves the dashboard and WebHDFS over HTTP.

It also relays for clients that cannot reach the nodes. `process.py` starts it.
"""
