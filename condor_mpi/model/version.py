"""The release number, in a module of its own so that reading it costs nothing."""

VERSION = "0.1.0"
