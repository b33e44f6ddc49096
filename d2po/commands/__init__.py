"""The commands, by what they act on. Each imports what it needs, so that the others start quickly."""
