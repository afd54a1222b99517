"""What is stored in files: paths, names, manifests and the ledger."""
