"""The checks that decide whether a simulated cluster has kept its promises."""
