"""A builtin has no way to the operating system but the gate. `test_sealing.py` reads the source."""

import json
import subprocess
import sys
from pathlib import Path


def os_effects_of_every_builtin(pipe, web, profile, *names):
    pipe.write("canary.txt", "canary")
    probe = Path(__file__).with_name("every_builtin.py")
    done = subprocess.run(
        [sys.executable, "-B", probe, profile, web.address, *names],
        cwd=pipe.folder,
        env=pipe.env | {"OPENAI_API_KEY": "canary-4f9a"},
        capture_output=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_no_builtin_has_an_os_effect_under_isolated(pipe, web):
    report = os_effects_of_every_builtin(pipe, web, "isolated")
    assert report["effects"] == {} and report["never_entered"] == []
    assert web.connections == 0
    assert [path.name for path in pipe.folder.iterdir()] == ["canary.txt"]


def test_the_same_probe_sees_effects_where_they_are_allowed(pipe, web):
    names = ["exec", "http_get", "read_file"]
    assert sorted(os_effects_of_every_builtin(pipe, web, "none", *names)["effects"]) == names
