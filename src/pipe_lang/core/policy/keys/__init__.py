"""The keys of a profile, in groups. A key is declared here, once.

A declaration (see `declaration.py`) holds the key's reader, its help and what it means for a child.
Its group compares two profiles and says what a chain leaves in force. `Profile` inherits all the
groups, so parsing, the subset check, `sandbox_info`, the trail, the editor's help and the reference
are loops over them. The only other place that a key touches is its enforcement: a request's
`refusal`, and `policy/launch.py` if the jail holds it.

Accept no key that nothing enforces, since it would fail open. `tests/policy/test_laws.py` fails
until it generates a new key, and until a key of the jail changes what a child gets. Add a guard
test, and run `make docs`.
"""
