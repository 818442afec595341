"""`glyphline serve`: the reader behind HTTP."""
