"""What a node asks its batch system: who am I, how do we meet, where is the job's directory."""
