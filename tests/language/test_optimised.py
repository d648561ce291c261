"""Optimised code does exactly what plain code does."""

import pytest
from support.tiers import events
from support.typed_programs import typed_program


@pytest.mark.parametrize("first", range(3))
def test_generated_programs_agree(tmp_path, first):
    count = 0
    for seed in range(first, 240, 3):
        sources, module = typed_program(seed)
        (tmp_path / "rebinds.pipe").write_text(module)
        plain = events(sources, None, tmp_path)
        assert events(sources, [1, 2, 4][seed // 3 % 3], tmp_path) == plain, f"seed {seed}"
        count += len(plain)
    assert count > 1000
