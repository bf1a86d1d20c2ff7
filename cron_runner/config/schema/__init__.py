"""What users write: the keys of each file, and their types."""
