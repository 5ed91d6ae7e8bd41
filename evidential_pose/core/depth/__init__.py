"""Check and refine a pose against a depth image and the part's mesh."""
