"""The key that names shipped fragments. `parse_profile` merges them in before it reads any key."""

from __future__ import annotations

from pipe_lang.core.policy.keys.declaration import ForChild, KeyGroup, Widenings, key, read_list
from pipe_lang.values import Value


class FragmentKeys(KeyGroup):
    include: tuple[str, ...] = key(
        lambda value, _: read_list(value, str),
        'Shipped fragments to merge into this profile, such as `["node", "hide-secrets"]`.',
        child=ForChild("pipe", "What the fragments' keys mean."),
        default=(),
        left_out_with=None,
    )

    @staticmethod
    def widenings(new: object, old: object) -> Widenings:
        """What a fragment adds is compared under its own key."""
        return iter(())

    @staticmethod
    def in_force(chain: object) -> dict[str, Value]:
        return {}
