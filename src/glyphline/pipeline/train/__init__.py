"""TFRecords in, a Keras model out. `train.py` reads from top to bottom."""
