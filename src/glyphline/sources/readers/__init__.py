"""One reader for each format of labelled images. `sources.detect` chooses among them."""
