"""Getting labels: the page that takes them, and the choice of images that need them most."""
