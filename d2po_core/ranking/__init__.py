"""Finds the best of several models with few verdicts, and rates models from the verdicts that there are."""
