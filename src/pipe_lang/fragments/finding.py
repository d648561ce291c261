"""The keys that a fragment's `[find]` table stands for on this machine."""

import os
from collections.abc import Callable, Iterator, Mapping

from pipe_lang.core.policy.paths import outermost, within, within_any
from pipe_lang.core.policy.scope import Chain
from pipe_lang.fragments.catalog import Fragment
from pipe_lang.fragments.user import Keys, User
from pipe_lang.jail.launch.needs import Needs, system_paths

FINDERS: Mapping[str, Callable[[User], Keys]] = {}


def found_keys(fragment: Fragment, user: User) -> Iterator[Keys]:
    """Raises ValueError."""
    if fragment.find.keys() & {"programs", "folders", "read"}:
        yield _toolchain(fragment, user)
    for name in fragment.find.get("keys", ()):
        try:
            yield FINDERS[name](user)
        except ValueError as problem:
            raise ValueError(f"fragment '{fragment.name}' {problem}") from None


def _toolchain(fragment: Fragment, user: User) -> Keys:
    system, variables = system_paths(), {}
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
    real = (os.path.realpath(path) for path in paths if user.owns(path))
    beyond = (path for path in real if not within_any(path, system) and not within(user.home, path))
    return {"read": outermost(beyond), "env": [variables] if variables else []}
