"""Start, signal, reap and measure a process tree."""
