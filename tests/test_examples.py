"""Runs the programs in examples/. analysis/test_stack_example.py has stack.py."""

import json
import re
import runpy
import subprocess
import threading
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import soundfile
from numpy.testing import assert_allclose
from random_networks import text_network

import elman
from elman.runtime.model_file import Bundle
from elman.tasks import as_model

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / name))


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


def test_the_keyword_spotter_names_each_word(tmp_path):
    random, time = np.random.default_rng(0), np.arange(2400) / 8000

    def word(rises):
        pitch = random.uniform(500, 700) + (1500 if rises else -1000) * time
        return 0.3 * np.sin(2 * np.pi * np.cumsum(pitch) / 8000) + random.normal(0, 0.002, len(time))

    for name in ("down", "up"):
        (tmp_path / "clips" / name).mkdir(parents=True)
        for take in range(12):
            soundfile.write(tmp_path / "clips" / name / f"{take}.wav", word(name == "up"), 8000)
    options = {"causal": True, "hidden": 16, "steps": 60, "threads": 1, "progress": False}
    elman.train("classify", tmp_path / "clips", **options).export(tmp_path / "keywords.h")
    command = ["cc", "-O1", "-Wall", "-Werror", "-I.", "-DRATE=8000", EXAMPLES / "keyword_spotter.c", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    sound = np.concatenate([part for rises in (1, 0, 0, 1) for part in (word(rises), np.zeros(1600))])
    heard = subprocess.check_output(tmp_path / "a.out", input=(sound * 32767).astype("<i2").tobytes())
    assert re.findall(rb"class (\d)", heard) == [b"1", b"0", b"0", b"1"]
