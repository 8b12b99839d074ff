"""Fitted arithmetic and its JSON form: all that serving needs. NumPy only."""
