"""The keys of a profile, in groups. A key is declared here, once.

A declaration (see `declaration.py`) holds the key's reader, its help and what it means for a child.
Its group compares two profiles and says what a chain leaves in force. `Profile` inherits all the
groups, so parsing, the subset check, `sandbox_info`, the trail, the editor's help and the reference
are loops over them. The only other place that a key touches is its enforcement.
"""
