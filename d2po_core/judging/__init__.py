"""Asking judges, once, for what they have not been asked before."""
