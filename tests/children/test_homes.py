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


def test_a_child_cannot_put_a_link_in_the_place_of_its_home(jail):
    profile = {"write": [".", "~"], "home": "build"}
    jail.outside.chmod(0o755)
    for removing in ("mv ~ old", "rm -r ~"):
        jail.refused(f"{removing} && ln -s {jail.outside} ~", "busy", **profile)
    jail.ok("mkdir ~/inner && mv ~/inner moved", **profile)
    assert jail.outside.stat().st_mode & 0o777 == 0o755


def test_no_grant_writes_into_the_private_folders_of_another_run(jail, pipe):
    jail.env["TMPDIR"] = temp = str(jail.outside)
    home = jail.ok("echo -n ~", write=["."])
    profile = pipe.write("p.json", json.dumps({"write": [temp]}))
    source = f"""
print (exec "touch {temp}/free").status
print (exec "touch {home}/.profile").error
write_file "{temp}/free" ""
write_file "{home}/.profile" ""
"""
    outcome = pipe.run("--sandbox-profile", profile, "-c", source)
    assert outcome.stdout.split()[0] == "0"
    for said in (outcome.stdout, outcome.stderr):
        assert f"write of '{home}/.profile' blocked" in said
    assert not Path(home, ".profile").exists()


def test_a_path_is_no_name(jail):
    with pytest.raises(PipeError, match="not a path"):
        jail("true", home="../x")
