"""The companion: one small job on the access point that speeds up a user's deliveries."""
