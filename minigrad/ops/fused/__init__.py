"""Ops that have a fast kernel as well as a plain definition. Read the definitions first."""
