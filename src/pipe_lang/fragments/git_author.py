"""The user's name and address, from their own git config."""

import os
from collections.abc import Iterator

from pipe_lang.config.registries import text_of
from pipe_lang.core.policy.paths import glob_for, parse_globs
from pipe_lang.drivers.files.git import git_folder_at, settings_in
from pipe_lang.fragments.user import Keys, User

_MAX_DEPTH = 10


def git_author(user: User) -> Keys:
    """A repository's own `user.name` and `user.email` still win, as they do outside."""
    git = git_folder_at(f"{user.project}/.git")
    chosen = user.variables.get("GIT_CONFIG_GLOBAL")
    files = [chosen] if chosen else [f"{user.config_folder}/git/config", "~/.gitconfig"]
    settings = dict(each for path in files for each in _with_includes(user, user.path(path), git))
    # Git takes `EMAIL` only if no config has an address. No such variable exists for the name.
    variables = {"EMAIL": settings.get("user.email") or user.variables.get("EMAIL")}
    common = os.path.join(git, text_of(f"{git}/commondir").strip())
    if "user.name" not in dict(settings_in(f"{common}/config")):
        for role in ("author", "committer"):
            name = settings.get(f"{role}.name") or settings.get("user.name")
            variables[f"GIT_{role.upper()}_NAME"] = name
    found = {name: value for name, value in variables.items() if value}
    return {"env": user.env(found)}


def _with_includes(user: User, path: str, git: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    for key, value in settings_in(path) if user.owns(path) else ():
        condition = key.removeprefix("includeif.").removesuffix(".path")
        is_conditional = key == f"includeif.{condition}.path"
        if key != "include.path" and not (is_conditional and _holds(user, condition, path, git)):
            yield key, value
        elif depth < _MAX_DEPTH:
            inner = user.path(value) if value[:1] == "~" else os.path.join(path, "..", value)
            yield from _with_includes(user, os.path.normpath(inner), git, depth + 1)


def _holds(user: User, condition: str, config: str, git: str) -> bool:
    """Only `gitdir`, whatever its case. The other conditions depend on the project's settings."""
    kind, _, pattern = condition.partition(":")
    start, slash, rest = pattern.partition("/")
    base = {"~": user.home, ".": os.path.dirname(config), "": ""}.get(start)
    pattern = f"/**/{pattern}" if base is None else glob_for(base) + slash + rest
    try:
        globs = parse_globs(pattern, "/", os.path.realpath, fold_case=True)
    except ValueError:
        return False
    return kind in ("gitdir", "gitdir/i") and any(each.matches(git) for each in globs)
