"""The key `home`: a private home that lasts between runs."""

import json
from pathlib import Path

import pytest
from support.jail import CANARY, eventually

from pipe_lang.errors import PipeError

BUILD = {"write": ["."], "home": "build"}


def test_it_lasts_for_one_project_and_name(pipe):
    def run(command, folder, name):
        profile = pipe.write("p.json", json.dumps({"fs": "none", "home": name}))
        (pipe.folder / folder).mkdir(parents=True, exist_ok=True)
        source = f'print (exec "{command}").status'
        return pipe.run("--sandbox-profile", profile, "-c", source, cwd=pipe.folder / folder).stdout

    (pipe.folder / "a/.git").mkdir(parents=True)
    assert run("touch ~/login", "a", "build").split() == ["0"]
    assert run("test -e ~/login", "a/src", "build").split() == ["0"]
    assert run("test -e ~/login", "a", "agent").split() == ["1"]
    assert run("test -e ~/login", "b", "build").split() == ["1"]


def test_a_narrower_child_gets_a_throwaway_and_no_grant_reaches_the_lasting_one(jail):
    home = jail.ok(f"echo {CANARY} > ~/login; echo -n ~", fs="full", home="build")
    sandbox = jail.operator.sandbox

    def run(command, **later):
        with sandbox.narrowed(sandbox.parse("later", later)):
            return jail.processes.run(command).output

    with jail.under(fs="full", home="build"):
        assert run("echo -n ~", timeout=60) == home
        assert run("echo -n ~", network=False) != home
        assert "Permission denied" in run(f"touch {home}/planted", network=False)
        with pytest.raises(PipeError, match="only the first profile"):
            sandbox.register("later", {"home": "build"})
    assert "private folder" in jail.refused(f"cat {home}/login", fs="full", home="other")
    assert not Path(home, "planted").exists()


def test_a_command_that_started_before_any_home_was_made_is_kept_out(jail):
    waiting = 'touch up; until test -s where; do sleep 0.02; done; cat "$(cat where)/login"'
    with jail.under(read=["/"], write=["."]):
        handle = jail.processes.start(waiting)
    assert eventually((jail.folder / "up").exists)
    jail.ok(f"echo {CANARY} > ~/login; echo ~ > where", **BUILD)
    output = jail.wait(handle).output
    assert "Permission denied" in output and CANARY not in output


@pytest.mark.parametrize("link", [".config", ".config/git/ignore"])
def test_our_files_follow_no_link_in_a_home(jail, link):
    profile = BUILD | {"deny": ["**/.env"]}
    assert ".env" in jail.ok("cat ~/.config/git/ignore", **profile)
    target = jail.outside if link == ".config" else jail.secret
    jail.ok(f"rm -r ~/{link} && ln -s {target} ~/{link}", **profile)
    jail.ok("true", **profile)
    assert list(jail.outside.iterdir()) == [jail.secret]
    assert jail.secret.read_text() == CANARY
    assert ("links are not followed" in jail.warnings) == (link == ".config")


def test_a_path_is_no_name(jail):
    with pytest.raises(PipeError, match="not a path"):
        jail("true", home="../x")
