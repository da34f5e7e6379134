"""Training, export and evaluation: the only importer of TensorFlow."""
