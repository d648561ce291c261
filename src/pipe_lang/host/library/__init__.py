"""Modules that come from elsewhere: their formats, the registry, and `~/.pipe/modules`."""
