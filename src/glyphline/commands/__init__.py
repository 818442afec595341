"""The `glyphline` program, and its commands other than the six stages."""
