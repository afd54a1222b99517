"""How text, jobs, reports and progress look on a terminal."""
