"""Learning from the best episodes."""
