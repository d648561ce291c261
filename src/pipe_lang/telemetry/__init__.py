"""The trail's events as OpenTelemetry spans, if the operator wants them.

`setup` reads the operator's choice. `spans` turns each masked entry into a span, named as
`conventions` says, and `delivery` sends them without holding the run up.
"""
