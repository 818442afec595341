"""Learning: the only part that needs Keras."""
