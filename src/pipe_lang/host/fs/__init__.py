"""Files and folders, opened beneath held descriptors."""
