"""The keys that a fragment's `[find]` table stands for on this machine."""

import functools
import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping

from pipe_lang.config.registries import text_of
from pipe_lang.core.policy.autorun import AUTORUN, PACKAGE_FOLDERS
from pipe_lang.core.policy.paths import glob_for, outermost, within, within_any
from pipe_lang.core.policy.scope import Chain
from pipe_lang.fragments import registries
from pipe_lang.fragments.agents import provider_keys
from pipe_lang.fragments.catalog import Fragment
from pipe_lang.fragments.git_author import git_author
from pipe_lang.fragments.user import Keys, User
from pipe_lang.jail.launch.needs import Needs, system_paths

_NPM_TOKEN = r"(?m)^\s*[^#;\s]*_(?:authToken|auth|password)\s*=\s*(?![\s\"']*\$\{)\S"


def _autorun(_: User) -> Keys:
    names = (f"**/{name.removesuffix('/')}" for name in AUTORUN)
    return {"protect": [*names, *(f"!**{folder}*" for folder in PACKAGE_FOLDERS)]}


def _npm_tokens(user: User) -> Keys:
    """This looks into the project, but only to hide more."""
    top = glob.escape(user.project)
    nearby = (path for part in ("", "*/", "*/*/") for path in glob.glob(f"{top}/{part}.npmrc"))
    paths = {*nearby, user.path(".npmrc"), user.path("~/.npmrc")}
    return {"hide": [glob_for(it) for it in sorted(paths) if re.search(_NPM_TOKEN, text_of(it))]}


def _go_root(user: User) -> Keys:
    tops = (f"{top}{part}" for top in user.prefixes("go") for part in ("", "/go"))
    roots = (top for top in tops if user.owns(f"{top}/pkg/tool") and not within(user.home, top))
    return {"read": list(roots)}


FINDERS: Mapping[str, Callable[[User], Keys]] = {
    "autorun": _autorun,
    "npm-tokens": _npm_tokens,
    "git-author": git_author,
    "go-root": _go_root,
    "npm-registry": registries.npm,
    "pip-registry": registries.pip,
    "cargo-registry": registries.cargo,
    "go-registry": registries.go,
    "maven-registry": registries.maven,
}


def found_keys(fragment: Fragment, user: User) -> Iterator[Keys]:
    """Raises ValueError."""
    if fragment.find.keys() & {"programs", "folders", "read"}:
        yield _toolchain(fragment, user)
    if "provider" in fragment.find:
        yield provider_keys(fragment.find["provider"], user)
    for name in fragment.find.get("keys", ()):
        try:
            yield FINDERS[name](user)
        except ValueError as problem:
            raise ValueError(f"fragment '{fragment.name}' {problem}") from None


# They only keep a fragment from naming what every child may read.
_system_paths = functools.cache(system_paths)


def _toolchain(fragment: Fragment, user: User) -> Keys:
    system, variables = _system_paths(), {}
    needs = Needs(user.environment, Chain(), system)
    for name in fragment.find.get("programs", ()):
        for program in user.programs(name):
            needs.add_installation(program)
    paths = [*needs.paths, *map(user.path, fragment.find.get("read", ()))]
    for name, folder in fragment.find.get("folders", {}).items():
        # The child has another home, so a tool must be told where the user's one has its folder.
        place = user.variables.get(name) or folder.get("default")
        if place and user.owns(place):
            variables[name] = user.path(place)
            paths += (os.path.join(variables[name], part) for part in folder["read"])
    real = {path: os.path.realpath(path) for path in dict.fromkeys(paths)}
    beyond = (
        it
        for path, it in real.items()
        if not (within_any(it, system) or within(user.home, it)) and user.owns(path)
    )
    return {"read": outermost(beyond), "env": user.env(variables)}
