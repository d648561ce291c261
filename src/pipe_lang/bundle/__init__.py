"""Built programs: `packing` gathers a program's modules and files into an `archive`, and
`unpacking` runs one from a private folder.
"""
