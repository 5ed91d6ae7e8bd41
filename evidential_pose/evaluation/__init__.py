"""How well estimates matched the reference."""
