"""Carry an object's past poses into the fixed frame, and say what they show. Nothing is learned."""
