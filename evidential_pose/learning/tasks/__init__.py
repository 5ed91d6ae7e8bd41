"""What a model is trained to do: one file for each task."""
