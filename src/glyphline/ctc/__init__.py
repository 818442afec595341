"""The CTC operations, on class numbers. Only `loss.py` needs TensorFlow."""
