"""Sockets: resolving, dialling and binding."""
