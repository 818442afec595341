"""TFRecords in, a Keras model out. Read `train.py` first, then `starts`, `plan` and `fit`."""
