"""Scoring an exported model and registering it."""
