"""Describing tools and checking their arguments.

`schema` turns the parameter map of `ai_tool` into a JSON Schema. `validation` checks a call against
a schema: at once where `plain_schemas` can tell, and otherwise with the `patterns` that cannot
hang. `Toolbox` is what builtins, models and MCP clients call.

Nothing here decides whether a tool may run, or holds its function. `Toolbox` passes each call, with
the check of its schema, to `core/tool_admission.py`.
"""
