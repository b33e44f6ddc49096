"""The HTTP API, one folder a resource. Never imports torch."""
