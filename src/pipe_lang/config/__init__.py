"""Reading and writing the operator's own files: profiles, `.env` files and other configuration.

`config_files` reads JSON and TOML with positions for errors, and `whole_files` writes several files
as one step. No program's path ever gets here.
"""
