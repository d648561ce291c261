"""What runs outside Pipe's own process to confine a child.

    Pipe --- fork server --- monitor --- child --- ...

Pipe has threads, so it never forks. It starts one `fork_server`, a small Python process without
any, which forks a `child_monitor` for each child. The monitor confines itself, forks the child into
a jail inside its own, and ends the whole tree as soon as its channel to Pipe closes.

Landlock enforces the file grants, or Seatbelt on macOS. Landlock knows only folders, so on
Linux a seccomp filter hands the calls that need more to the monitor's `supervisor`. It copies a
call's arguments, decides on the copy and makes the call itself, so nothing can change in between.

`sandlock` works in the same way, and is not used. In a trial of 0.9.0 a child could change the mode
and times of a file outside its grants, read a denied folder's file through a hard link, and listen
with no right to bind. Its denials are fixed paths, not globs.
"""
