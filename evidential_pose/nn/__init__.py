"""The networks, in torch. Training and both engines use these definitions."""
