import pytest

from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_finds_nothing_in_its_seeds_and_judges_some(name):
    target = TARGETS[name]
    assert {target.check(seed) for seed in target.seeds} == {True, False}
