"""The event loop on each node, which carries out the protocol's decisions."""
