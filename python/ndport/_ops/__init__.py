"""Operators: schemas, keys, libraries, and what the frameworks share about a call."""
