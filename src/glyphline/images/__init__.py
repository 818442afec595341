"""Images: decoding them, cutting boxes out, preprocessing, and drawing them in grids."""
