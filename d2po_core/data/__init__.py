"""From an uploaded file to tokens."""
