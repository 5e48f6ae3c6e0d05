"""Checking derivatives. Everything here reads the recorded graph, and never changes it."""
