"""The simulated world: stand-ins for time, the network, disks and the database."""
