"""Scores responses token by token, computing each token once."""
