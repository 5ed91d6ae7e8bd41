"""A pretrained or a user's network in front of the head: what it sees, and what is kept of it."""
