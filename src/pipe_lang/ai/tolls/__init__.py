"""Charging the model calls that a child makes with a client of its own."""
