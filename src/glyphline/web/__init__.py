"""What the local servers share: their guards, token check, socket and style sheet."""
