"""What users write to start programs: launcher lines, job scripts and queue blocks."""
