"""Pure decisions about what a program may do. Nothing here performs I/O."""
