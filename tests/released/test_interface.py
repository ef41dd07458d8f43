import json
from pathlib import Path

import pytest

from .interface import describe

THEN = json.loads(Path(__file__).with_name("interface.json").read_text())


@pytest.fixture(scope="module")
def now():
    return describe()


def test_errors_are_caught_as_they_were(now):
    for name, bases in THEN["errors"].items():
        assert set(bases) <= set(now["errors"][name])


@pytest.mark.parametrize("name", THEN["functions"])
def test_a_function_takes_its_old_arguments_and_needs_no_new_one(name, now):
    old, new = THEN["functions"][name], now["functions"][name]
    assert {argument: new.get(argument) for argument in old} == old
    positional = [argument for argument, (kind, _) in old.items() if kind != "KEYWORD_ONLY"]
    assert list(new)[: len(positional)] == positional
    assert all(new[argument][1] is not None for argument in new.keys() - old.keys())


@pytest.mark.parametrize("name", THEN["commands"])
def test_a_command_takes_its_old_flags_and_needs_no_new_one(name, now):
    old, new = THEN["commands"][name], now["commands"][name]
    assert new["arguments"] == old["arguments"] and new["required"] <= old["required"]
    assert old["flags"].keys() <= new["flags"].keys()
    # None leaves the default to the function behind the command.
    assert all(new["flags"][flag] in (default, None) for flag, default in old["flags"].items())
