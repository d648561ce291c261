"""A child's plan and Pipe's own builtins agree on every file."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.launch import Facts, plan_for, rights_of
from pipe_lang.core.policy.paths import parse_globs
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.jail.launch.packages import _folder

paths = st.lists(st.sampled_from(["a", "ab", "a b"]), max_size=3).map(lambda p: "/" + "/".join(p))
grants = st.none() | st.lists(paths, max_size=3).map(tuple)
globs = st.sampled_from(["**/ab", "/a/*", "/a b"]).map(lambda text: parse_globs(text, "/", str)[0])
profiles = st.builds(
    Profile,
    name=st.just("p"),
    fs=st.sampled_from([None, "none", "read-only", "full"]),
    read=grants,
    write=grants,
    deny=st.lists(globs, max_size=1).map(tuple),
)


@settings(max_examples=200)
@given(st.lists(profiles, min_size=1, max_size=3), st.lists(paths, min_size=4, max_size=4))
def test_a_plan_allows_what_the_chain_allows(stated, tried):
    chain = Chain(ProfileEntry(profile, order, "/", {}, ()) for order, profile in enumerate(stated))
    plan = plan_for(rights_of(chain), Facts(cwd="/"))
    for path in tried:
        for write in (False, True):
            allowed = FileAccess(write, path, path).refusal(chain) is None
            assert (plan.grants(path, write=write) and not plan.denies(path)) == allowed


def test_a_package_cache_keeps_its_name_from_release_to_release():
    chain = Chain([ProfileEntry(Profile("p", fs="none", network=False), 0, "/", {"A": "b"}, ())])
    assert _folder(["npx", "a"], chain, "/s") == "/s/packages/e1f2cd8b1dd7d400d00ae0f3"
