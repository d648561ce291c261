"""The provider `local` with no model: its files, its guards, and its grammar against noise."""

import hashlib
import io
import json
import random
import sys

import jsonschema
import pytest
from llguidance import LLTokenizer

from pipe_lang.ai.local_decoding import Writer
from pipe_lang.ai.local_grammar import call_grammar, json_grammar
from pipe_lang.ai.local_prompt import CALL_MARK
from pipe_lang.ai.wire import ToolSpec
from pipe_lang.errors import Fault, PipeError

COMMIT = "a1" * 20
WEIGHTS = bytes(range(256)) * 8
FILES = {
    "config.json": b"{}",
    "tokenizer.json": b"{ }",
    "tokenizer_config.json": b"{  }",
    "model.safetensors": WEIGHTS,
}
UNWANTED = {"modeling.py": b"canary", "pytorch_model.bin": b"canary", "../config.json": b"canary"}
CHOOSE = 'ai_provider "local" {model: "acme/tiny"}\n'
WEIGHTS_PATH = f"/acme/tiny/resolve/{COMMIT}/model.safetensors"


def entering(keys):
    return f'sandbox_profile "p" {{{keys}}}\nset_sandbox "p"\n'


def publish(hub, files):
    listing = []
    for name, content in files.items():
        digest = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        large = {"lfs": {"oid": hashlib.sha256(content).hexdigest()}} if len(content) > 99 else {}
        listing.append({"path": name, "size": len(content), "oid": digest, **large})
        hub.routes[f"/acme/tiny/resolve/{COMMIT}/{name}"] = (200, {}, content)
    for path, answer in {"revision/main": {"sha": COMMIT}, f"tree/{COMMIT}": listing}.items():
        hub.routes[f"/api/models/acme/tiny/{path}"] = (200, {}, json.dumps(answer).encode())


@pytest.fixture
def hub(web, pipe, monkeypatch):
    """A hub with one model, which can be chosen without the extra because it is never asked."""
    monkeypatch.setattr("pipe_lang.local_model.files._LIBRARIES", ())
    pipe.env["HF_ENDPOINT"] = web.url
    publish(web, FILES | UNWANTED)
    return web


@pytest.fixture
def snapshot(pipe):
    return pipe.home / ".cache/huggingface/hub/models--acme--tiny/snapshots" / COMMIT


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_without_the_extra_it_says_how_to_install_and_fetches_nothing(run, hub, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(PipeError, match=r"ai_provider: .*pip install '\.\[local\]'"):
        run(CHOOSE)
    assert hub.connections == 0


def test_choosing_downloads_once_with_progress_and_no_code(run, hub, snapshot, pipe):
    stderr = io.BytesIO()
    run(CHOOSE, stderr=stderr, audit_file="trail.jsonl")
    assert contents(snapshot) == FILES
    assert b"Downloading acme/tiny" in stderr.getvalue() and b"100%" in stderr.getvalue()
    assert f"GET {hub.url}{WEIGHTS_PATH}" in (pipe.folder / "trail.jsonl").read_text()
    hub.requests.clear()
    run(CHOOSE + entering("network: false") + CHOOSE)
    assert hub.requests == []


def test_no_profile_admits_a_download(run, hub):
    with pytest.raises(PipeError, match="E_SANDBOX: download of model 'acme/tiny' blocked"):
        run(entering("network: true, ai: true") + CHOOSE + 'ask "hi"')
    assert hub.connections == 0


def test_a_cut_download_goes_on_and_a_damaged_one_is_dropped(run, hub, snapshot):
    def half(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2048\r\n\r\n" + WEIGHTS[:1000])
        handler.close_connection = True

    for route, error in [((200, {}, WEIGHTS[::-1]), "arrived damaged"), (half, "run again")]:
        hub.routes[WEIGHTS_PATH] = route
        with pytest.raises(PipeError, match=error):
            run(CHOOSE)
        assert not (snapshot / "model.safetensors").exists()
    hub.routes[WEIGHTS_PATH] = (206, {}, WEIGHTS[1000:])
    run(CHOOSE)
    assert hub.requests[-1].headers["range"] == "bytes=1000-"
    assert contents(snapshot) == FILES


def test_the_token_does_not_follow_a_redirect_to_storage(run, hub, new_web, pipe, snapshot):
    storage = new_web()
    storage.routes["/blob"] = (200, {}, WEIGHTS)
    hub.routes[WEIGHTS_PATH] = (302, {"Location": f"{storage.url}/blob"}, b"")
    pipe.env["HF_TOKEN"] = "canary-4f9a"
    run(CHOOSE)
    assert hub.requests[-1].headers["authorization"] == "Bearer canary-4f9a"
    assert "authorization" not in storage.requests[0].headers
    assert contents(snapshot) == FILES


def test_a_model_with_pickled_weights_only_is_not_fetched(run, hub):
    publish(hub, {"config.json": b"{}", "pytorch_model.bin": WEIGHTS})
    with pytest.raises(PipeError, match=r"no model\.safetensors"):
        run(CHOOSE)
    assert all(request.path.startswith("/api/") for request in hub.requests)


@pytest.mark.parametrize("name", ["llama3.1:8b", "acme/../x", "acme/..", "a/b/c", "a--b/c"])
def test_a_bad_name_is_refused_at_once(run, hub, name):
    with pytest.raises(PipeError, match="is no model"):
        run(CHOOSE.replace("acme/tiny", name))
    assert hub.connections == 0


def test_a_folder_named_under_a_profile_is_a_read(run, hub, pipe):
    for name, content in FILES.items():
        pipe.write(f"model/{name}", content)
    choose = 'print (ai_provider "local" {model: "./model"})\n'
    assert run(entering('read: ["model"]') + choose) == ["provider set to local"]
    for keys in ['fs: "none"', 'read: ["model"], deny: ["**/*.safetensors"]']:
        with pytest.raises(PipeError, match="E_SANDBOX: read of"):
            run(choose + entering(keys) + choose)


def test_the_cache_is_no_way_round_a_profile(run, hub, pipe, snapshot):
    run(CHOOSE)
    with pytest.raises(PipeError, match="E_SANDBOX: write of"):
        run(CHOOSE + entering('fs: "full"') + f'write_file "{snapshot}/config.json" "x"')
    assert contents(snapshot) == FILES
    (snapshot / "config.json").unlink()
    (snapshot / "config.json").symlink_to(pipe.write("canary.txt", "canary"))
    with pytest.raises(PipeError, match="E_SANDBOX: read of"):
        run(entering('fs: "none"') + CHOOSE)


BYTES = LLTokenizer("byte")


class Noise:
    """The worst of models: it writes any byte that it is allowed to."""

    def __init__(self, seed):
        self._random = random.Random(seed)

    def likeliest(self, tokens, allowed, check, temperature):
        return self._random.choice([token for token, weight in enumerate(allowed) if weight])


class Recital:
    def __init__(self, text):
        self._tokens = [*text.encode(), BYTES.eos_token]

    def decode(self, tokens):
        return bytes(tokens).decode(errors="replace")

    def likeliest(self, tokens, allowed, check, temperature):
        return self._tokens[len(tokens)]


def writer(model):
    return Writer(model, BYTES, lambda: None)


SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "minLength": 2},
        "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]+$"},
        "days": {"type": "integer", "minimum": 3, "maximum": 40},
        "stops": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/stop"}},
        "note": {"type": "string"},
    },
    "required": ["text", "code", "days", "stops"],
    "$defs": {"stop": {"enum": ["Köln", "Oslo"]}},
}


@pytest.mark.parametrize("cap", [100, 120, 400])
def test_noise_makes_only_calls_that_fit_the_real_schema(cap):
    grammar = call_grammar([ToolSpec("trip", "", {"type": "object"}, SCHEMA)])
    written = [writer(Noise(seed)).json([], cap, grammar) for seed in range(8)]
    for each in written:
        call = json.loads(each.text)
        assert call["name"] == "trip" and each.tokens == len(each.text.encode()) <= cap
        jsonschema.validate(call["arguments"], SCHEMA | {"additionalProperties": False})
    assert cap > 100 or any(each.cut for each in written)


def test_a_schema_that_cannot_be_compiled_leaves_the_tool_usable():
    broken = {"properties": {"a": {"$ref": "#/nowhere"}}, "required": ["a"]}
    written = writer(Noise(1)).json([], 80, call_grammar([ToolSpec("odd", "", broken, broken)]))
    assert isinstance(json.loads(written.text)["arguments"], dict)


def test_json_is_whole_wherever_the_cap_falls():
    whole = '{"a": [1.5, -2e3, {"é\\"": "x\\n😀"}], "b": true, "c": null}'
    size = len(whole.encode())
    for cap in range(1, size + 2):
        written = writer(Recital(whole)).json([], cap, json_grammar())
        json.loads(written.text)
        assert written.tokens <= cap and written.cut == (cap < size)
    assert written.text == whole


def test_a_cap_that_no_call_fits_in_is_an_error():
    with pytest.raises(Fault, match="no well-formed reply fits in the 20 tokens"):
        writer(Noise(0)).json([], 20, call_grammar([ToolSpec("trip", "", SCHEMA)]))


def test_a_stream_holds_back_half_characters_and_the_start_of_a_call():
    pieces = []
    model = Recital("1 <t 2 é<tool_call>\n{")
    written = writer(model).text([], 99, [BYTES.eos_token], CALL_MARK, pieces.append)
    assert "".join(pieces) == "1 <t 2 é" == written.text.removesuffix(CALL_MARK)
    assert len(pieces) > 4
