"""What glyphline asks of git and DVC in the user's repository."""
