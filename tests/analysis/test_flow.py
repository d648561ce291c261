"""The warnings of what a planted instruction could do."""

import pytest
from support.command import ROOT

AGENT = """
sandbox_profile "p" {read: ["."], ai: true, KEYS}
set_sandbox "p"
fn post channel cc
    http_post "https://a.test/" channel
ai_tool "read" "" {path: ""} read_file
ai_tool "post" "" {channel: "", cc: ""} post
ai_with_tools "" "go"
"""
RULE = 'after_untrusted: {tools: {allow: [{name: "post", to: [TO]}]}}'


@pytest.mark.parametrize(
    ("keys", "codes"),
    [
        ("network: true", ["open-flow"]),
        ('tools: {deny: ["read"]}', []),
        ('sensitive: {paths: ["."]}, after_sensitive: {network: false}', []),
        (RULE.replace("TO", '"channel"'), ["unchecked-recipient"]),
        (RULE.replace("TO", '"channel", "cc"'), []),
    ],
)
def test_an_agent_that_could_leak_draws_a_warning(check, keys, codes):
    assert [each.code for each in check(AGENT.replace("KEYS", keys)).diagnostics] == codes


def test_the_triage_example_draws_none(check):
    assert check((ROOT / "examples/triage.pipe").read_text()).diagnostics == []
