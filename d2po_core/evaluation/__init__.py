"""Generating answers and having them judged."""
