"""Runs the command line in this process, and checks its exit status."""

import pytest

from elman.cli import main


def command(capsys, *arguments, status=0):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    captured = capsys.readouterr()
    assert ended.value.code == status, captured.err
    return captured
