"""Serves a model to sessions that come and go, from one batch of streams.

    python examples/server.py MODEL.elman [PORT]

    curl -d '{"ann": "To be", "bob": "Now is"}' localhost:8000/feed    # each session's output after its input
    curl localhost:8000/sessions/ann > ann.json                        # its state
    curl -X DELETE localhost:8000/sessions/ann                         # frees its slot
    curl -X PUT -d @ann.json localhost:8000/sessions/ann               # and brings it back

An input is a text for a text model, and otherwise a list of rows. It listens on this machine only.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import elman


class Sessions:
    """Gives each name a slot. A request costs only the slots that it names."""

    def __init__(self, model, slots=1024):
        self.streams, self.slots, self.free = model.streams(slots), {}, list(range(slots))

    def feed(self, inputs):
        new = [name for name in inputs if name not in self.slots]
        slots = self._with_slots_for(new)
        outputs = self.streams[[slots[name] for name in inputs]].feed(list(inputs.values()), last=True)
        self._keep(slots, len(new))
        return dict(zip(inputs, outputs.tolist(), strict=True))

    def state(self, name):
        return self.streams[self.slots[name]].state

    def restore(self, name, state):
        new = [] if name in self.slots else [name]
        slots = self._with_slots_for(new)
        self.streams[slots[name]].state = state
        self._keep(slots, len(new))

    def close(self, name):
        self.free.append(slot := self.slots.pop(name))
        self.streams[slot].reset()

    def _with_slots_for(self, new):
        if len(new) > len(self.free):
            raise ValueError("Every slot is in use.")
        return self.slots | dict(zip(new, self.free, strict=False))

    def _keep(self, slots, taken):
        """Only once the request has been accepted, so that a bad one opens no session."""
        self.slots, self.free = slots, self.free[taken:]


def make_server(model, port):
    sessions = Sessions(model)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.answer(lambda: sessions.feed(dict(self.body())))

        def do_GET(self):
            self.answer(lambda: sessions.state(self.name()))

        def do_PUT(self):
            self.answer(lambda: sessions.restore(self.name(), self.body()))

        def do_DELETE(self):
            self.answer(lambda: sessions.close(self.name()))

        def name(self):
            return self.path.removeprefix("/sessions/")

        def body(self):
            return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))

        def answer(self, work):
            try:
                status, result = 200, work()
            except KeyError:
                status, result = 404, {"error": "No such session."}
            except (ValueError, TypeError) as error:  # an ElmanError is a ValueError
                status, result = 400, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(result).encode())

    return HTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    make_server(elman.load(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 8000).serve_forever()
