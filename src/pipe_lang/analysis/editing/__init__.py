"""Help with text that is being typed, for the REPL and the language server.

Such text seldom parses, so nothing here uses the parser: `pieces` cuts any text up, `outline` finds
its scopes and definitions, `names` follows them through imports, and `guide` answers the questions.
"""
