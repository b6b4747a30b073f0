"""Every period in a cluster, in seconds. No stored byte depends on any of them."""

import msgspec

REQUEST_MEMORY_SECONDS = 600.0  # How long a retry is sure to be recognised.


class Timers(msgspec.Struct, frozen=True):
    heartbeat: float = 1.0
    avoid: float = 5.0  # A server silent for this long gets no new work.
    dead: float = 60.0  # A server silent for this long has its replicas made again.
    lease: float = 10.0
    role: float = 5.0  # How long a namenode stays active without a write to its database.
    silence: float = 10.0  # How long a connection may stall before its peer is given up.
    hung_disk: float = 6.0  # How long a disk may finish no write before it counts as hung.
    patience: float = 30.0  # How long a client retries a passing fault.
    upload: float = 3600.0  # An upload that nobody renews for this long is abandoned.
    linger: float = 120.0  # How long a rewritten chunk stays for readers that have it open.
    scrub: float = 600.0  # The rest between two passes over a server's replicas.


FAST_TIMERS = Timers(
    heartbeat=0.2,
    avoid=1.0,
    dead=2.0,
    lease=2.0,
    role=2.0,
    silence=4.0,
    hung_disk=3.0,
    patience=12.0,
    upload=30,
    linger=20,
    scrub=1,
)
