"""Writing answers with a local model."""
