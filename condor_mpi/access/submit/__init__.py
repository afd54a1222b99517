"""Work out a job from a request, write its submit file and its wrapper, and queue it."""
