"""The decisions of a worker. Every node has one, node 0 too."""
