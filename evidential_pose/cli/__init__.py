"""The `evidential-pose` command."""
