"""What commands share: parameters, messages and exit codes."""
