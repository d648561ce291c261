"""Embeddings, vector arithmetic and the two searches."""

import json
import math
import ssl
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from support.provider import error


def test_embeddings_use_the_right_model(ai, provider):
    assert ai('ai_model "gpt-4o"\nembed "four"') == [4, 0.5, -1]
    ai(provider.setup("openai", 'embed_model: "text-embedding-3-large"') + 'embed "t"')
    ai(provider.setup("ollama") + 'embed "t"\nai_model "mxbai"\nembed "t"')
    ai(provider.setup("ollama", 'embed_model: "nomic"') + 'embed "t"\nask "q"')
    models = [
        "text-embedding-3-small",
        "text-embedding-3-large",
        "nomic-embed-text",
        "mxbai",
        "nomic",
        "llama3.1:8b",
    ]
    assert [seen.body["model"] for seen in provider.requests] == models


def test_a_batch_of_embeddings_keeps_what_succeeded(ai, provider):
    provider.default = lambda seen: error(400) if seen.body["input"] == "bad" else "ok"
    first, second, third = ai('map embed_batch(["a", "bad", 123]) to_str')
    assert (first, third) == ("[1, 0.5, -1]", "[3, 0.5, -1]")
    assert second.startswith("Err(embed_batch[1]: API error 400")


def test_the_lexical_vector_needs_no_key_or_request(new_session):
    ai = new_session()
    # FNV-1a of "a" is 0xaf63dc4c8601ec8c, and of "foo" 0xdcb27518fed9d577.
    one, foo, empty = ai('ai_provider "deepseek"\nembed_batch ["A", "foo", ""]')
    assert (one[0x8C % 128], foo[0x77], len(foo), empty) == (1, 1, 128, [0] * 128)
    assert math.hypot(*ai('embed "Größe, 世界 and 42"')) == pytest.approx(1)
    docs = 'embed_batch ["tax law", "the cat sat down", "cats"]'
    assert ai(f'nearest (embed "The cat sat") ({docs}) 2') == [1, 2]


def test_vector_arithmetic(new_session):
    ai = new_session()
    for source, expected in {
        'dot_product [1, 2.5, "x", true] [2, 2, 9, 9]': 7,
        "dot_product [1] [1, 2]": 0,
        "cosine_sim [3, 4] [-3, -4]": -1,
        "cosine_sim [0, 0] [1, 1]": 0,
        "cosine_sim [1] [1, 2]": 0,
        "nearest [1, 0] [[0, 1], [2, 0], [-1, 0], [1, 0]] 9": [1, 3, 0, 2],
        "nearest [1] [[1]] (-1)": [],
    }.items():
        assert ai(source) == expected, source
    assert ai.fails("nearest [1] [[1], 2] 1") == "nearest: docs[1] must be a list, not INTEGER"


@pytest.fixture
def engines(new_session, web, pipe):
    """Both search hosts, played by a loopback proxy that answers inside its own tunnel."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.duckduckgo.com", "en.wikipedia.org").configure_cert(context)
    state = SimpleNamespace(status=200, body={}, asked=[])

    class Proxy(web.RequestHandlerClass):
        def do_CONNECT(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.close_connection = True
            with context.wrap_socket(self.connection, server_side=True) as tunnel:
                url = urlsplit(tunnel.recv(65536).split()[1].decode())
                query = {name: value for name, (value,) in parse_qs(url.query).items()}
                state.asked.append((self.path + url.path, query))
                body = json.dumps(state.body).encode()
                head = (
                    f"HTTP/1.1 {state.status} X\r\nConnection: close\r\nContent-Length: {len(body)}"
                )
                tunnel.sendall(f"{head}\r\n\r\n".encode() + body)

    web.RequestHandlerClass = Proxy
    trusted = pipe.write("ca.pem", authority.cert_pem.bytes())
    state.run = new_session({"HTTPS_PROXY": web.url, "SSL_CERT_FILE": str(trusted)})
    return state


def rows(found):
    return [(row["title"], row["snippet"], row["url"]) for row in found]


def test_web_search(engines):
    engines.body = {
        "Results": [{"Text": "x" * 81, "FirstURL": "u3"}],
        "RelatedTopics": [{"Text": "Pipe — a tube", "FirstURL": "u2"}, {"Topics": []}],
        "Definition": "d",
        "Answer": {"not": "text"},
        "AbstractText": "é" * 301,
        "Heading": "H",
        "AbstractURL": "u1",
    }
    assert rows(engines.run('web_search "a&b ü"')) == [
        ("H", "é" * 300 + "...", "u1"),
        ("Definition", "d", ""),
        ("Pipe", "Pipe — a tube", "u2"),
        ("x" * 77 + "...", "x" * 81, "u3"),
    ]
    options = {"q": "a&b ü", "format": "json", "no_html": "1", "skip_disambig": "1"}
    assert engines.asked == [("api.duckduckgo.com:443/", options)]


def test_wiki_search(engines):
    hit = {"title": "Pipe", "pageid": 7, "snippet": 'a <span class="m">tube</span> &amp; more'}
    engines.body = {"query": {"search": [hit]}}
    expected = ("Pipe", "a tube & more", "https://en.wikipedia.org/?curid=7")
    assert rows(engines.run('wiki_search "pipe"')) == [expected]
    options = {
        "action": "query",
        "list": "search",
        "srsearch": "pipe",
        "format": "json",
        "srlimit": "10",
    }
    assert engines.asked == [("en.wikipedia.org:443/w/api.php", options)]


@pytest.mark.parametrize("name", ["web_search", "wiki_search"])
def test_searches_without_hits_or_rights(engines, name):
    assert [row["title"] for row in engines.run(f'{name} "q"')] == ["No results"]
    engines.status = 503
    assert engines.run.fails(f'{name} "q"') == f"{name}: API error 503: {{}}"
    engines.run.enter("network: false, ai: true")
    assert "network access blocked" in engines.run.fails(f'{name} "q"')
    assert len(engines.asked) == 2
