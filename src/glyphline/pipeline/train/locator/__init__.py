"""Training the network that finds text in whole photographs."""
