"""Recordings as text files: their tables, what their headers mean, and the known formats."""
