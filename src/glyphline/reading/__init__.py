"""Reading with an exported model: needs neither TensorFlow nor MLflow."""
