"""Text to tree.

The `lexer` cuts the `source` into `tokens`. The `parser` reads them through a `cursor`, with a
module for each kind of construct, and builds the `tree`; `hints` words its errors. `formatter/` and
`doc_page` turn source into other text.
"""
