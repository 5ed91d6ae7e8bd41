"""The stages from a frame to a prediction. They know no tolerance and no flag."""
