"""What every part uses: images, samples, text, errors, atomic outputs, versioned JSON, progress."""
