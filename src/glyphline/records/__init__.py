"""The records folder: its TFRecords and manifest, `Dataset`, and `dump`."""
