"""The fuzzer's targets still fit the code: each runs on its seeds, without the fuzzer."""

import importlib

from support.command import ROOT


def test_every_law_holds_of_its_seeds(monkeypatch, run):
    run("1")  # A runtime raises Python's limit on recursion, as the fuzzer does.
    monkeypatch.syspath_prepend(ROOT / "fuzz")
    for target in importlib.import_module("targets").TARGETS.values():
        seeds = target.seeds()
        assert seeds
        for seed in seeds[:: 1 + len(seeds) // 50]:
            target.check(seed)
