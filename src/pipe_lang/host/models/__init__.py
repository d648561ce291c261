"""The embedded language model, and its files."""
