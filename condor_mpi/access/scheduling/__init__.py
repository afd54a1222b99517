"""Help `submit`'s idle jobs to start soon, and on good hosts. The companion does most of it."""
