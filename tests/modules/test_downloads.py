"""`import` of a URL or a registry name, `pipe get` and `pipe search`."""

import gzip
import json

import pytest
import trustme

from pipe_lang.errors import PipeError

OFFLINE = "isolated"


def test_a_url_is_downloaded_once_and_then_imported_under_any_profile(run, registry, web, store):
    url = registry.serve("/lib/a.pipe?v=1", "\ufeffexport x: 7\r\n")
    source = f'import "{url}"\nimport "{url}" as again\nprint x again.x'
    assert run(source) == run(source, profile=OFFLINE) == ["7 7"]
    assert len(web.requests) == len(list(store.iterdir())) == 1
    with pytest.raises(PipeError, match="deny rule"):
        run(source, profile={"deny": ["~/.pipe/**"]})


def test_urls_that_look_alike_are_cached_apart(run, registry):
    urls = [registry.serve(path, f'x: "{path}"') for path in ("/a/b.pipe", "/a_b.pipe", "/b.pipe")]
    for _ in range(2):
        lines = run("\n".join(f'import "{url}"\nprint x' for url in urls))
        assert lines == ["/a/b.pipe", "/a_b.pipe", "/b.pipe"]


@pytest.mark.parametrize("profile", [OFFLINE, {"network_whitelist": ["elsewhere.test"]}])
@pytest.mark.parametrize("by_name", [False, True])
def test_a_profile_refuses_the_download(run, pipe, registry, web, profile, by_name):
    registry.add("a", "1.0.0")
    source = f'import "{"a" if by_name else registry.modules["a"]["versions"]["1.0.0"]}"\nprint a'
    with pytest.raises(PipeError, match="E_SANDBOX: network"):
        run(source, profile=profile, audit_file="trail")
    assert web.connections == 0
    last = json.loads((pipe.folder / "trail").read_text().splitlines()[-1])
    assert (last["event"], last["decision"]) == ("import", "deny")
    assert run(source, profile={"network_whitelist": [web.address]}) == ["a 1.0.0"]


def test_a_redirect_is_judged_too(run, registry, web, new_web):
    other = new_web()
    other.routes["/a.pipe"] = (200, {}, b"print 1")
    url = registry.serve("/a.pipe", "", status=302, Location=f"{other.url}/a.pipe")
    with pytest.raises(PipeError, match="not in whitelist"):
        run(f'import "{url}"', profile={"network_whitelist": [web.address]})
    assert other.connections == 0
    assert run(f'import "{url}"') == ["1"]


def test_https_does_not_become_http(run, pipe, registry, web, new_web):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(pipe.home / "ca.pem")
    pipe.env["SSL_CERT_FILE"] = str(pipe.home / "ca.pem")
    secure = new_web(certificate=authority.issue_cert("127.0.0.1"))
    secure.routes["/moved.pipe"] = (302, {"Location": registry.serve("/a.pipe", "print 1")}, b"")
    secure.routes["/a.pipe"] = (200, {}, b"print 2")
    secure.routes["/detour.pipe"] = (302, {"Location": f"{web.url}/back"}, b"")
    web.routes["/back"] = (302, {"Location": f"{secure.url}/a.pipe"}, b"")
    for name in ("detour", "moved"):
        with pytest.raises(PipeError, match="redirected to plain http"):
            run(f'import "{secure.url}/{name}.pipe"')
    assert not web.requests
    assert run(f'import "{secure.url}/a.pipe"') == run(f'import "{web.url}/back"') == ["2"]


def test_confined_code_leaves_no_module_for_a_later_run(run, registry, web, store):
    registry.add("a", "1.0.0")
    url = registry.serve("/b.pipe", "b: 1")
    source = f'import "a"\nimport "{url}"\nimport "{url}"\nimport "a"\nprint a b'
    assert run(source, profile={"budget": 1}) == ["a 1.0.0 1"]
    assert len(web.requests) == 3 and not store.exists()
    run(source)
    for cached in store.iterdir():
        before = cached.read_text()
        with pytest.raises(PipeError, match="it decides the next run"):
            run(f'write_file "{cached}" "b: 2"', profile={"budget": 1})
        assert cached.read_text() == before
    assert len(list(store.iterdir())) == 2


def test_a_downloaded_name_cannot_be_displaced(run, pipe, registry):
    registry.add("a", "1.0.0")
    with pytest.raises(PipeError, match="it decides the next run"):
        run('import "a"\nwrite_file "b.pipe" ""\nwrite_file "a.pipe" ""', profile={"budget": 1})
    assert [path.name for path in pipe.folder.iterdir()] == ["b.pipe"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"content": "", "status": 404}, "HTTP 404"),
        ({"content": "\n<!doctype html>"}, "is a web page"),
        ({"content": gzip.compress(b" " * 9_000_000), "Content-Encoding": "gzip"}, "than 8 MiB"),
    ],
)
def test_a_bad_download_is_an_error_and_is_not_kept(run, registry, store, answer, message):
    url = registry.serve("/a.pipe", **answer)
    assert message in run(f'try\n    import "{url}"\ncatch e\n    print e')[0]
    assert not store.exists()


def test_a_home_that_cannot_be_written_does_not_stop_an_import(run, pipe, registry):
    (pipe.home / ".pipe").write_text("")
    assert run(f'import "{registry.serve("/a.pipe", "print 1")}"') == ["1"]


def test_a_name_goes_to_the_registry_last(run, pipe, registry, web):
    for version in ("1.0.0", "2.0.0"):
        registry.add("a", version)
    registry.add("local", "1.0.0")
    pipe.write("local.pipe", 'local: "mine"')
    source = 'import "local"\nimport "a@1.0.0" as old\nimport "a"\nprint local old.a a'
    assert run(source) == run(source, profile="strict") == ["mine a 1.0.0 a 2.0.0"]
    for missing in ("b", "a@3.0.0", "a.txt"):
        with pytest.raises(PipeError, match=f"import not found: {missing} "):
            run(f'import "{missing}"')


def test_checking_a_program_downloads_nothing(cli, pipe, registry, web):
    registry.add("a", "1.0.0")
    pipe.write("main.pipe", f'try\n    import "a"\n    import "{web.url}/b"\ncatch e\n    print e')
    cli.ok("check", "main.pipe")
    assert web.connections == 0


def test_get_downloads_afresh(cli, run, registry, store):
    registry.add("a", "1.0.0")
    url = registry.serve("/b.pipe", "b: 1")
    for wanted in ("a", "a@1.0.0", url):
        cli.ok("-get", wanted)
    registry.add("a", "1.1.0")
    registry.serve("/b.pipe", "b: 2")
    assert str(store / "a.pipe") in cli.ok("get", "a")
    cli.ok("get", url)
    source = f'import "a@1.0.0" as old\nimport "a"\nimport "{url}"\nprint old.a a b'
    assert run(source, profile=OFFLINE) == ["a 1.0.0 a 1.1.0 2"]


def test_get_takes_the_fallback_url(cli, registry, store):
    registry.modules["a"] = {"url": registry.serve("/a.pipe", "x: 1")}
    cli.ok("get", "a")
    assert (store / "a.pipe").read_text() == "x: 1"


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("b", "not found in the registry: b"),
        ("a@2.0.0", "no version of a matches 2.0.0; it has 1.0.0"),
        ("../a", "is no URL, NAME or NAME@VERSION"),
        ("a@../../x", "is no URL, NAME or NAME@VERSION"),
        ("file", "no http or https URL"),
        ("escape", "is no version"),
        ("many", "lists more than 2000"),
    ],
)
def test_what_get_refuses(cli, pipe, registry, store, wanted, message):
    registry.add("a", "1.0.0")
    registry.modules["file"] = {"url": pipe.write("canary", "x: 1").as_uri()}
    registry.modules["escape"] = {"versions": {"../../x": "/a/1.0.0/module.pipe"}}
    registry.modules["many"] = {"versions": {f"1.0.{n}": "m" for n in range(2001)}}
    assert message in cli.fails("get", wanted)
    assert not store.exists()


@pytest.mark.parametrize("words", [["get", "a"], ["search"], ["install"]])
def test_the_commands_pass_the_gate(cli, pipe, registry, web, words):
    registry.add("a", "1.0.0")
    pipe.write("pipe.json", '{"name": "app", "version": "1.0.0", "dependencies": {"a": "*"}}')
    assert "network access blocked by profile 'strict'" in cli.fails(*words, "--sandbox")
    assert web.connections == 0
    cli.ok(*words, "--audit-file", "trail", "--sandbox-profile", "networked")
    entries = map(json.loads, (pipe.folder / "trail").read_text().splitlines())
    logged = [each["detail"] for each in entries if each["event"] == f"module_{words[0]}"]
    assert [d for d in logged if "GET" in d] == [f"GET {web.url}{r.path}" for r in web.requests]
    del pipe.env["PIPE_REGISTRY"]
    (pipe.folder / "pipe.lock").unlink(missing_ok=True)
    assert "PIPE_REGISTRY is not set" in cli.fails(*words)


def test_search(cli, pipe, registry, web):
    for name in ("logs", "web", "maths"):
        registry.add(name, "1.0.0")
    registry.modules["web"] |= {"description": "A BLOG\x1b[2J\nfake", "functions": ["post"]}
    registry.modules["../log\x1b"] = {}
    expected = "logs 1.0.0\nweb 1.0.0\n  A BLOG\\x1b[2J\\nfake\n  functions: post\n"
    assert cli.ok("-search", "Log") == expected
    assert "invalid module name" in cli.stderr and "\x1b" not in cli.stderr
    pipe.env["PIPE_REGISTRY"] = web.url
    assert "maths" in cli.ok("search")
    assert cli.ok("search", "zzz") == "No modules found for 'zzz'\n"


@pytest.mark.parametrize("text", ["<html>", "[]", "{}", '{"modules": []}', "[" * 5000])
def test_what_is_no_registry(cli, registry, text):
    registry.serve("/registry.json", text)
    assert registry.address in cli.fails("search")
