import shlex
from importlib import import_module

import pytest
from commands import command

from elman.cli import COMMANDS
from elman.tasks import TASKS


@pytest.fixture(autouse=True)
def _wide(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_an_example_and_no_python_types(name, capsys):
    shown = command(capsys, name, "--help").out
    assert f"Example: elman {name} " in shown
    assert "<bool>" not in shown
    assert "<list" not in shown


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_parses(name, monkeypatch, capsys):
    invoked = []
    monkeypatch.setattr("elman.cli.usage.Command.invoke", lambda self, ctx: invoked.append(self.name))
    example = import_module(f"elman.cli.{COMMANDS[name][0]}").EXAMPLE
    command(capsys, name, *shlex.split(example.partition("<")[0]))
    assert invoked == [name]


@pytest.mark.parametrize("task", TASKS)
def test_help_after_a_task_is_that_tasks(task, capsys):
    shown = command(capsys, "train", task, "--help").out
    assert "DATA is " in shown
    assert "--minutes" in shown
    assert ("--quantiles" in shown) == (task == "forecast")
    assert ("--condition" in shown) == (task == "caption")


def test_a_forgotten_task_shows_where_it_goes(capsys):
    assert "elman train text input.txt" in command(capsys, "train", "plays.txt", status=2).err


def test_data_before_the_model_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("red fox")
    assert "elman eval b.elman a.txt" in command(capsys, "eval", "a.txt", "b.elman", status=2).err
    assert "comes first" not in command(capsys, "eval", "a.txt", "b.txt", status=2).err


def test_data_after_valid_is_named(capsys):
    assert "Put the data first" in command(capsys, "train", "text", "--valid", "a", "b", status=2).err
