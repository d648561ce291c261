"""Logging in to a server. The SDK runs the flow; every socket is one that the gate admitted."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import httpx2
from mcp.client import oauth

from pipe_lang.core.loop import ACTING_FOR
from pipe_lang.drivers.net.http.asgi import Listener, respond
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.mcp.settings import OAuth
from pipe_lang.values.text import printable

LOGIN_SECONDS = 300.0


def authenticator(
    task: Task, url: str, chosen: OAuth, new_client: Callable[[], httpx2.AsyncClient]
) -> httpx2.Auth:
    if chosen.client_id and not chosen.issuer:
        raise Fault("oauth: a client_id needs the issuer that it was registered with")
    if not chosen.client_id and (chosen.client_secret or chosen.client_credentials):
        raise Fault("oauth: client_secret and client_credentials need a client_id")
    task.masker.add_key(chosen.client_secret or "")
    try:
        application = oauth.OAuthApp(
            "Pipe",
            store=chosen.store or oauth.InMemoryOAuthStore(),
            authorization_handler=partial(_log_in, task, chosen),
            client_metadata_url=chosen.client_metadata_url,
            server_settings={url: _settings(chosen)},
            http_client_factory=new_client,
        )
        return application.auth(url, user_id="local", account=chosen.account)
    except (ValueError, oauth.OAuthError) as error:
        raise Fault(task.masker.masked(f"oauth: {error}")) from None


def _settings(chosen: OAuth) -> oauth.ServerSettings:
    client = None
    if chosen.client_id and chosen.issuer:
        client = oauth.RegisteredClient(
            issuer=chosen.issuer, client_id=chosen.client_id, client_secret=chosen.client_secret
        )
    return oauth.ServerSettings(
        client=client,
        issuer=chosen.issuer,
        scopes=(chosen.scopes or []) if chosen.client_credentials else chosen.scopes,
        grant=oauth.client_credentials if chosen.client_credentials else None,
        # A metadata document lists one redirect address for every issuer.
        allow_fixed_redirect_uri=chosen.client_metadata_url is not None,
    )


async def _log_in(
    task: Task, chosen: OAuth, user: oauth.UserAuth, challenge: oauth.Challenge | None
) -> None:
    if chosen.refusal:
        raise Fault(chosen.refusal)
    loop, scope = task.loop, ACTING_FOR.get()
    session_id = task.clock.secure_bytes(16).hex()
    listener = chosen.listener or await loop.offload(
        lambda: task.gated(Listener)("mcp_use_sse", "127.0.0.1", 0), scope
    )
    origin = f"http://{listener.authority}"
    returned: asyncio.Future[str] = asyncio.Future()
    states: list[str] = []

    async def receive_browser(request: Any, _: Any, send: Any) -> None:
        query = request["query_string"].decode("latin-1")
        if dict(parse_qsl(query)).get("state") not in states or returned.done():
            return await respond(send, 404, "No login is waiting for this page.")
        await respond(send, 200, "You can close this page and return to Pipe.")
        return returned.set_result(f"{origin}{request['raw_path'].decode('latin-1')}?{query}")

    def show(url: str) -> None:
        task.console.write_error(f"pipe: open this page to log in: {printable(url)}\n")

    async with listener.serving(receive_browser):
        login = await user.start_authorization(
            challenge, session_id=session_id, redirect_uri=origin + "/{issuer_hash}/callback"
        )
        states.append(login.state)
        await loop.offload(lambda: (chosen.open_url or show)(login.url), scope)
        try:
            callback_url = await asyncio.wait_for(returned, LOGIN_SECONDS)
        except TimeoutError:
            raise Fault(f"nobody logged in within {LOGIN_SECONDS:g} s") from None
    await user.finish_authorization(callback_url, session_id=session_id)
