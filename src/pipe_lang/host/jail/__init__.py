"""What runs outside Pipe's own process to confine a child.

    Pipe --- warden --- keeper --- child --- ...

Pipe has threads, so it never forks. It starts one `warden`, a small Python process without any,
which forks a `keeper` for each child. The keeper confines itself, forks the child into a jail
inside its own, and ends the whole tree as soon as its line to Pipe closes.

Landlock enforces the file grants, or Seatbelt on macOS. Landlock knows only folders, so on
Linux a seccomp filter hands the calls that need more to the keeper's `supervisor`. It copies a
call's arguments, decides on the copy and makes the call itself, so nothing can change in between.
"""
