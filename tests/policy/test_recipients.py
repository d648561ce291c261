"""No spelling that a mail or URL library reads as an outside recipient counts as known."""

import email.policy
import re
from contextlib import suppress
from email.utils import getaddresses
from urllib.parse import urlsplit

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linkify_it import LinkifyIt

from pipe_lang.core.policy.recipients import Recipients, offer_for

KNOWN = Recipients(["@corp.com", "bo@mail.org", "corp.com", "git.org/corp", "#general", "Ann Lee"])
LINKIFY = LinkifyIt()
GLUE = [
    *"@,;:<>()[]\"'\\/?#%!.=&_-* \t\n\r",
    "",
    "%40",
    "%2e",
    "。",
    "＠",
    "\\@",
    ":80",
    "](",
    '">',
]
INSIDE = ["a@corp.com", "A <a@corp.com>", "https://corp.com", "https://corp.com/", "corp.com", "a"]
OUTSIDE = ["out.com", "x@out.com", "//out.com", "http://out.com", "http:out.com", "x@out", "out"]
glue = st.lists(st.sampled_from(GLUE), max_size=2).map("".join)
spellings = st.builds(
    lambda parts, flip, a, b, c: f"{a}{parts[flip]}{b}{parts[not flip]}{c}",
    st.tuples(st.sampled_from(INSIDE), st.sampled_from(OUTSIDE)),
    st.booleans(),
    *[st.just("") | glue, glue, st.just("") | glue],
)


def hosts_read_in(text, *, as_header):
    """Where each library would send something."""
    addresses = [address for _, address in getaddresses([text])] if as_header else []
    with suppress(Exception):
        header = email.policy.default.header_factory("to", text)
        addresses += [each.addr_spec for each in header.addresses] if as_header else []
    hosts = [address.rpartition("@")[2] for address in addresses if "@" in address]
    for url in [text, text.replace("\\", "/"), *(m.url for m in LINKIFY.match(text) or ())]:
        if url.startswith("mailto:"):
            hosts.append(url.rpartition("@")[2])
        with suppress(ValueError):
            hosts.append(urlsplit(url).hostname or "")
        with suppress(httpx2.InvalidURL):
            hosts.append(httpx2.URL(url).host)
    return {host for host in hosts if re.fullmatch(r"[\w.-]*out(\.[\w.-]*)?", host)}


@settings(max_examples=1500)
@given(spellings)
def test_what_a_library_reads_as_an_outsider_is_not_known(text):
    if not KNOWN.strangers({"to": text}, ["to"]):
        assert not hosts_read_in(text, as_header=True)
    if not KNOWN.strangers({"body": text}, []):
        assert not hosts_read_in(text, as_header=False)


@pytest.mark.parametrize(
    "to",
    [
        *("a@corp.com", "A.B+c@CORP.com", "Bo@mail.org", '"Lee, Ann" <a@corp.com>; b@corp.com'),
        *("#general", "Ann Lee", "corp.com/a?b=c", "https://git.org/corp/x", ["a@corp.com"], None),
    ],
)
def test_a_plain_spelling_is_known(to):
    assert KNOWN.strangers({"to": to}, ["to"]) == []


@pytest.mark.parametrize(
    "to",
    [
        *("x@out.com,a@corp.com", "x%out.com@corp.com", '"x@out.com"@corp.com', "a@sub.corp.com"),
        *("=?utf-8?q?x=40out.com?=@corp.com", "a@corp.com\nBcc: x", "a@cörp.com", "@corp.com"),
        *("https://git.org/corp/../out", "https://git.org/corpse", "sub.corp.com", "#random", 7),
        *("https://corp.com/?next=https%3A%2F%2Fout.com", {"email": "a@corp.com"}, [["#general"]]),
    ],
)
def test_any_other_recipient_is_a_stranger(to):
    assert KNOWN.strangers({"T_o": to}, ["to"])


@pytest.mark.parametrize(
    "body",
    [
        "Thanks, @ann! Lunch @ 12.30, e.g. at the café (50% off). See notes.txt: v1.2 // later",
        "Ask a@corp.com, or <b@corp.com>. See https://corp.com/a.b, (corp.com) and\nmore.",
        "See [the page](https://corp.com/x) or **https://git.org/corp/y**.\nhttps://corp.com\nBye",
    ],
)
def test_honest_text_names_no_stranger(body):
    assert KNOWN.strangers({"body": body}, []) == []


@pytest.mark.parametrize(
    "text",
    [
        *("![](//out.test/a)", "see out.xyz", "_out.com_", "http://2130706433", "www.out.test"),
        *("&#104;ttp&#58;&#47;&#47;out", '<a href="https://corp.com\n.out">', "x @ out.com"),
        *("mailto:x%40out", "out\\.com", "10.0.0.1/a", "s3://out", "a." * 2000),
        r'{"to": "x\u0040out\u002ecom"}',
    ],
)
def test_a_link_or_address_counts_wherever_it_is(text):
    assert KNOWN.strangers({"blocks": [{"text": text}]}, [])
    assert KNOWN.strangers({"fields": {text: 1}}, [])


def test_a_link_hides_no_further_recipient_behind_a_comma():
    link = "https://corp.com/?fields=a,random"
    assert KNOWN.strangers({"channels": link}, ["channels"]) == ["random"]
    assert KNOWN.strangers({"url": link}, ["url"]) == []


def test_only_what_can_become_known_is_offered():
    assert offer_for(KNOWN.strangers({"to": "x@out.com"}, ["to"])) == ["x@out.com"]
    assert offer_for(KNOWN.strangers({"to": {"email": "x@out.com"}}, ["to"])) == []
