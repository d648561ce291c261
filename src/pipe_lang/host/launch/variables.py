"""A child's environment, which is built from nothing."""

import os
from collections.abc import Mapping

from pipe_lang.host.launch.needs import CA_VARIABLES

_BASICS = ("PATH", "LANG", "LANGUAGE", "TZ", *CA_VARIABLES)
# An unconfined server runs as its user, and may need the company's proxy to fetch itself.
_OF_THE_USER = ("HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
# Each names a file of CAs to some program.
_CA_FILES = (
    *(name for name in CA_VARIABLES if name != "SSL_CERT_DIR"),
    *("PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "HTTPLIB2_CA_CERTS"),
    *("NIX_SSL_CERT_FILE", "npm_config_cafile"),
)


def _basics(of_host: Mapping[str, str]) -> dict[str, str]:
    kept = {n: v for n, v in of_host.items() if n in _BASICS or n.startswith("LC_")}
    return {"PATH": os.defpath} | kept


def for_unconfined_server(of_host: Mapping[str, str]) -> dict[str, str]:
    return _basics(of_host) | {n: of_host[n] for n in (*_OF_THE_USER, *_PROXIES) if n in of_host}


def for_jail(of_host: Mapping[str, str], private: str) -> dict[str, str]:
    return _basics(of_host) | {"HOME": f"{private}/home", "TMPDIR": f"{private}/tmp"}


def for_inspection(given: Mapping[str, str], certificate: str, wgetrc: str) -> dict[str, str]:
    """It trusts the run's CA, and leaves the operator's proxy to the gate."""
    direct = {n: v for n, v in given.items() if n not in (*_PROXIES, "ALL_PROXY", "all_proxy")}
    return direct | dict.fromkeys(_CA_FILES, certificate) | {"SYSTEM_WGETRC": wgetrc}
