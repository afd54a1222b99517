"""Look inside a running job: the owner's own commands, stacks and core files."""
