"""Labelled images as users keep them: the readers of each format, and what they share."""
