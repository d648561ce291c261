"""The failures of the SDK and its transports, as Pipe words them."""

import httpx2
from mcp.shared.exceptions import MCPError

from pipe_lang.errors import Fault, PipeError
from pipe_lang.mcp.message_limits import SDK_NESTING, too_deep
from pipe_lang.mcp.wire import TOO_LARGE, ProtocolFault


def as_pipe_error(error: BaseException, evidence: str) -> PipeError:
    if isinstance(error, ProtocolFault) and isinstance(error.__cause__, MCPError):
        error = error.__cause__
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    causes = [error]
    while causes[-1].__cause__ is not None:
        causes.append(causes[-1].__cause__)
    for cause in causes:
        if isinstance(cause, PipeError):
            return cause
    is_of_login = type(error).__module__.startswith("mcp.client.oauth")
    if network := next((each for each in causes if isinstance(each, httpx2.HTTPError)), None):
        about = f"{error}: " if is_of_login else ""
        return Fault(f"{about}{str(network) or 'the connection was cut'}{evidence}")
    if isinstance(error, MCPError):
        if error.message.startswith("SSE stream failed") and "exceed" in error.message:
            return Fault(f"the reply is {TOO_LARGE}")
        if error.message.startswith("Failed to parse"):
            return Fault(f"the reply is not valid JSON-RPC, or is {too_deep(SDK_NESTING)}")
        return ProtocolFault(error.code, error.message + evidence, error.data)
    if is_of_login:
        return Fault(f"login failed: {error}")
    return Fault(f"the exchange with the server failed{evidence}")
