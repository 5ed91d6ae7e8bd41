"""Boumerdassi's evidential regression on manifolds, with the errata of docs/method.md applied."""
