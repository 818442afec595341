"""A Keras model in, a calibrated ONNX file out."""
