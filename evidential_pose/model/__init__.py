"""The model file and what it declares."""
