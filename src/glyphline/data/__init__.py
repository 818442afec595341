"""Getting data in: labelled images in, TFRecords out."""
