"""Explaining a wrong gradient. Nothing here decides whether a check passes. Begin at causes.py."""
