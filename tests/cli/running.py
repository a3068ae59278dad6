"""Runs a command in this process, as its console script would."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import pytest

from autoscalerd.cli.app import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]


def cli(*arguments, typed=""):
    """An error that a user would see as a traceback is raised."""
    with (
        mock.patch.object(sys, "argv", ["autoscalerd", *map(str, arguments)]),
        mock.patch.object(sys, "stdin", io.StringIO(typed)),
        mock.patch("autoscalerd.telemetry.logs.configure_logging"),  # it would outlast the test
        mock.patch("gc.freeze"),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as exit,
    ):
        main()
    return Result(exit.value.code, out.getvalue(), err.getvalue())
