"""Records, clock, errors, redaction and paths: the types and helpers that every package uses."""
