"""Put the reference beside the estimate: clocks, fixed offsets, drift, and still objects."""
