"""From the wrapper's shell header to a running event loop, and out again."""
