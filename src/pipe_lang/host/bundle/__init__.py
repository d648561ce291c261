"""Built programs: one executable file that holds a script, its modules and embedded files."""
