"""The package manager: modules from a registry or a URL, kept in `~/.pipe/modules`.

`registry` and `downloads` fetch through the gate. `manifest`, `lock`, `versions` and `resolution`
choose releases, and `installing` puts them in the `store`. `library` is how `import` finds them.
"""
