"""Runs the programs in examples/. analysis/test_stack_example.py has stack.py."""

import json
import runpy
import threading
from http.client import HTTPConnection
from pathlib import Path

from numpy.testing import assert_allclose
from random_networks import text_network

import elman
from elman.runtime.model_file import Bundle
from elman.tasks import as_model


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


def test_the_training_loop_learns_in_compiled_code(tmp_path):
    with elman.backend("compiled"):
        assert example("training_loop.py")["main"](tmp_path / "adder.elman") < 0.04


def test_the_policy_learns_to_remember_its_cue():
    assert example("policy.py")["main"]() > 0.9


def test_sessions_come_and_go():
    model = as_model(Bundle("text", text_network(4), ("?", "a", "b", "c"), {"tokens": "char"}))
    with example("server.py")["make_server"](model, 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def ask(method, path, body=None):
            connection = HTTPConnection(*server.server_address)
            connection.request(method, path, json.dumps(body))
            response = connection.getresponse()
            return json.load(response) if response.status == 200 else response.status

        ask("POST", "/feed", {"ann": "ab", "bob": "c"})
        state = ask("GET", "/sessions/ann")
        ask("DELETE", "/sessions/ann")
        assert ask("POST", "/feed", {"ann": 7}) == 400
        assert ask("GET", "/sessions/ann") == 404
        ask("PUT", "/sessions/back", state)
        outputs = ask("POST", "/feed", {"back": "c", "bob": "aa", "new": "b"})
        server.shutdown()
    for name, text in {"back": "abc", "bob": "caa", "new": "b"}.items():
        assert_allclose(outputs[name], model.stream().feed(text)[-1], atol=1e-5)
