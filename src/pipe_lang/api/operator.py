"""The one place that makes an `Operator`, and plugs the untrusted helpers into it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pipe_lang.core.environment import ceiling_files
from pipe_lang.handles import Operator, Options
from pipe_lang.telemetry.setup import operators_spans

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from pipe_lang.packages.library import InstalledModules


def new_operator(
    options: Options,
    *,
    runs_nothing: bool = False,
    meters_children: bool = False,
    prepare: Callable[[Operator], None] | None = None,
) -> Operator:
    """It is under the administrator's ceilings, unless it `runs_nothing` of the user's.

    With `meters_children`, a ceiling's budget has them inspected. `prepare` comes before ceilings.
    """
    ceilings = [] if runs_nothing else ceiling_files(options.environ or {})
    # The SDK reads the process's variables, so a runtime with its own would be misdirected.
    operator = Operator(
        options._replace(spans=operators_spans if options.environ is None else None)
    )

    def library() -> InstalledModules:
        from pipe_lang.packages.library import InstalledModules

        return operator.part(InstalledModules)

    def with_fragments(config: Mapping[str, Any], is_first: bool) -> Mapping[str, Any]:
        from pipe_lang.fragments.merging import merged

        return merged(config, operator.environment, is_first=is_first)

    def with_ceiling_fragments(config: Mapping[str, Any]) -> Mapping[str, Any]:
        from pipe_lang.fragments.merging import merged_into_ceiling

        return merged_into_ceiling(config, operator.environment)

    operator.modules.library = library
    operator.environment.ceiling_fragments = with_ceiling_fragments
    operator.environment.fragments = with_fragments
    try:
        if prepare:
            prepare(operator)
        if ceilings:
            from pipe_lang.config.ceilings import impose_ceilings

            impose_ceilings(operator, ceilings, meters_children=meters_children)
    except BaseException:
        operator.close()
        raise
    return operator
