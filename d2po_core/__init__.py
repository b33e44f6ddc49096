"""The science: specs, data, objectives, the engine and evaluation. Knows no database, queue or server."""
