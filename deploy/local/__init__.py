"""The local cluster: real processes on loopback, under one supervisor."""
