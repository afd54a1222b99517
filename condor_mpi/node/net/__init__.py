"""How the nodes find each other and stay connected."""
