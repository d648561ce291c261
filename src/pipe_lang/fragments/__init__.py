"""Fragments: shipped pieces of profiles, which the key `include` merges into a profile's map.

Nothing here is trusted: the merged map is parsed and ratcheted like one that a person wrote.
A fragment is the file `data/NAME.toml`, or one of that name in a folder below `data`:

    about.summary = "One line for `pipe fragments`."
    about.tried = "npm 11"        # The real program that it was tried with. Omit it if none was.
    about.package = "..."         # Any further fact. `about` never reaches the profile.
    include = ["node"]            # Other fragments.
    network_whitelist = [...]     # Profile keys, but not `fs` or `work_dir`. See `merging`.
    env = ["TERM", { CI = "1" }]

    [find]                        # What depends on the user's machine. See `finding`.
    programs = ["node"]           # The installations of these, as found on the PATH, are read.
    folders.VOLTA_HOME = { default = "~/.volta", read = ["bin"] }  # Set and read if it exists.
    read = ["~/.tool-versions"]   # Read if it exists.
    keys = ["npm-registry"]       # Functions of `finding.FINDERS`, each of which gives keys.
    provider = { address = "https://...", variable = "X_BASE_URL", keys = ["X_API_KEY"] }

`catalog` reads the files. A fragment runs no program, and takes no grant from the project.
"""
