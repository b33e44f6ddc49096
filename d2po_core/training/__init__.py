"""A training run, from records to an exported model."""
