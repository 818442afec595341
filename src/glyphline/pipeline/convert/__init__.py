"""Labelled images in, TFRecords out."""
