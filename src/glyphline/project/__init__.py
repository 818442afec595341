"""A pipeline in the user's own repository."""
