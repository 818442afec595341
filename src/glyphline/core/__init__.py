"""What every part uses: errors, settings, labels, scores, progress, threads and Ray."""
