"""The service's processes. Each module loads only what its own process needs."""
