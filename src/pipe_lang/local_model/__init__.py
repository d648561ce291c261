"""The embedded model. `files` opens a model from a folder or the `cache`, which `hub` fills, and
`engine` runs it with PyTorch.
"""
