"""Labelled images as users keep them: one reader for each format, each yielding `Sample`s."""
