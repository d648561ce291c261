"""What comes from outside is refused past a stated size, with no profile at all."""

import gzip
import os
import zlib

import pytest
from support.attempts import trying

from pipe_lang.drivers.net.http.sending import MAX_RESPONSE_BYTES

MIB = 2**20
TOO_LARGE = "the response is larger than 256 MiB"


def gzipped(mib):
    return gzip.compress(b"x" * MIB) * mib


def deflated(mib):
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    block = packer.compress(b"x" * MIB) + packer.flush(zlib.Z_FULL_FLUSH)
    return block * mib + packer.flush()


ENCODINGS = {
    "gzip": gzipped,
    "deflate": deflated,
    "deflate, gzip": lambda mib: gzip.compress(deflated(mib)),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_compressed_response_counts_at_its_full_size(run, web, encoding, monkeypatch):
    monkeypatch.setattr("pipe_lang.drivers.net.http.client.MAX_RESPONSE_BYTES", 8 * MIB)
    for path, mib in (("/fits", 8), ("/bomb", 4000)):
        web.routes[path] = (200, {"Content-Encoding": encoding}, ENCODINGS[encoding](mib))
    fits, whole, line = run(
        trying(
            f'len (http_get "{web.url}/fits").body',
            f'http_get "{web.url}/bomb"',
            f'http_stream_read_line (http_stream_open "{web.url}/bomb")',
        )
    )
    assert fits == str(8 * MIB) and TOO_LARGE in whole and TOO_LARGE in line


def test_a_response_that_states_too_large_a_size_is_not_waited_for(run, web):
    def promise(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", MAX_RESPONSE_BYTES + 1)
        handler.end_headers()

    web.routes["/"] = promise
    get, head = run(trying(f'http_get "{web.url}/"', f'(http_request "HEAD" "{web.url}/").status'))
    assert TOO_LARGE in get and head == "200"


@pytest.mark.parametrize("form", ['exec "{}"', 'proc_wait (proc_start "{}")'])
@pytest.mark.parametrize("profile", [(), {"ai": False}])
def test_the_output_of_a_command_is_capped(run, monkeypatch, form, profile):
    monkeypatch.setattr("pipe_lang.jail.launch.commands.MAX_OUTPUT_BYTES", MIB)
    fitting = form.format(f"head -c {MIB} /dev/zero")
    fits, endless = run(trying(f"len ({fitting}).output", form.format("yes")), profile=profile)
    assert fits == str(MIB) and "the command wrote more than 1 GiB" in endless


def test_a_file_is_not_read_whole_past_the_cap(pipe, run, monkeypatch):
    os.truncate(pipe.write("large", "start"), 2 * 1024 * MIB + 1)
    opened = 'file_read (file_open "large" "r") 0'
    whole, part, small = run(trying('read_file "large"', f"{opened} {2**32}", f"len ({opened} 5)"))
    assert "larger than 2 GiB" in whole and "too large" in part and small == "5"
    monkeypatch.setattr("pipe_lang.core.streams.MAX_READ_BYTES", 8 * MIB)
    assert "larger than 2 GiB" in run(trying('read_file "/dev/zero"'))[0]


def test_deep_json_in_a_response_is_refused(run, web):
    for path, depth in (("/fits", 1000), ("/deep", 1_000_000)):
        web.routes[path] = (200, {}, b"[" * depth + b"]" * depth)
    fits, deep = run(trying(*(f'len (http_get_json "{web.url}/{p}")' for p in ("fits", "deep"))))
    assert fits == "1" and "nested more than 1000 deep" in deep
