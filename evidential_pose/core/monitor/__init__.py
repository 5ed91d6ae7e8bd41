"""One monitor for every model. docs/method.md states its hypotheses."""
