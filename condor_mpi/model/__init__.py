"""Plain data and its rules: options, layout, outcome, manifest, run record. No I/O."""
