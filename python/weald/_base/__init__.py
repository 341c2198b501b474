"""What all estimators share: parameters, fitted state, target encodings and model files."""
