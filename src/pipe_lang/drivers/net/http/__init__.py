"""HTTP in both directions, over the sockets of `net`."""
