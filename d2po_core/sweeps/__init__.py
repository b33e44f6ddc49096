"""Compares a sweep's runs."""
