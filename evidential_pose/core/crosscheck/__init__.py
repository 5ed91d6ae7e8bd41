"""Compare the input with its own past, and the output with the input, whatever the network says."""
