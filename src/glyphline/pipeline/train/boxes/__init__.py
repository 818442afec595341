"""Boxes for the texts of whole photographs, from their labels alone (weak supervision)."""
