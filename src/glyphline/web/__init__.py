"""What the local servers share: their guards, their socket and their style sheet."""
