"""The one place that makes an `Operator`, and plugs the untrusted helpers into it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipe_lang.handles import Operator, Options
from pipe_lang.telemetry.setup import operators_spans

if TYPE_CHECKING:
    from pipe_lang.packages.library import InstalledModules


def new_operator(options: Options) -> Operator:
    # The SDK reads the process's variables, so a runtime with its own would be misdirected.
    operator = Operator(
        options._replace(spans=operators_spans if options.environ is None else None)
    )

    def library() -> InstalledModules:
        from pipe_lang.packages.library import InstalledModules

        return operator.part(InstalledModules)

    operator.modules.library = library
    return operator
