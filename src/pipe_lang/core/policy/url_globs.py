"""Globs for a tool's URL arguments. A `*` in the host never reaches into the path."""

import posixpath
import re
from fnmatch import fnmatchcase
from urllib.parse import unquote

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*)([^?#]*)(.*)", re.DOTALL)
_URL_GLOB = re.compile(r"([A-Za-z0-9+.*?-]+)://([^/]*)(.*)", re.DOTALL)
_USUAL_PORTS = (("http", ":80"), ("https", ":443"))


def url_matches(text: str, glob: str, *, wholly: bool) -> bool:
    """Part by part. To hold a call back (not `wholly`), matching as one text is enough too."""
    url, pattern = _URL.fullmatch(text.strip()), _URL_GLOB.fullmatch(glob)
    if not url:
        # A glob such as `git clone https://a.test/*` is plain text.
        return not (wholly and pattern) and fnmatchcase(text, glob)
    scheme = url[1].lower()
    authority, rest = _normal_authority(scheme, url[2]), _normal_path(url[3]) + url[4]
    if not wholly and fnmatchcase(f"{scheme}://{authority}{rest}", glob):
        return True
    return bool(
        pattern
        and fnmatchcase(scheme, pattern[1].lower())
        and fnmatchcase(authority, _normal_authority(scheme, pattern[2]))
        and fnmatchcase(rest, pattern[3] or "/*")
    )


def _normal_authority(scheme: str, written: str) -> str:
    authority = written.rpartition("@")[2].lower()
    authority = authority.removesuffix(dict(_USUAL_PORTS).get(scheme, ""))
    return re.sub(r"\.(?=:|\Z)", "", authority)


def _normal_path(written: str) -> str:
    decoded = unquote(written).replace("\\", "/")
    path = posixpath.normpath("/" + decoded.lstrip("/"))
    return path + "/" if decoded.endswith("/") and path != "/" else path
