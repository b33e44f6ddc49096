"""Finding, loading and exporting models."""
