"""A stand-in for an endpoint that answers questions about images, on loopback."""

import base64
import io
import json
import math
import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image


def brightness(image, question):
    """The default log-odds of yes: from -2 for a black image to 2 for a white one."""
    return 4 * float(np.mean(image)) / 255 - 2


def choice(text, top=None, finish_reason="stop"):
    """`top` gives each of the likeliest first tokens its probability."""
    listed = [{"token": token, "logprob": math.log(share)} for token, share in (top or {}).items()]
    log_probs = {"content": [{"token": text, "logprob": -1, "top_logprobs": listed}]} if top else None
    return {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason, "logprobs": log_probs}


@contextmanager
def serving(log_odds=brightness, *, log_probs=True):
    """Yields the server, with its `url` and `requests`.

    Its `override(request)` may give a choice, or a status and a body, in place of the usual reply.
    """

    def reply(request):
        picture, words = request["messages"][0]["content"]
        request["image"] = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].partition(",")[2])))
        request["question"] = words["text"]
        server.requests.append(request)
        if isinstance(given := server.override(request), tuple):
            return given
        yes = 1 / (1 + math.exp(-server.log_odds(request["image"], request["question"])))
        top = {"Yes": 0.6 * yes, " yes": 0.3 * yes, "No": 0.9 * (1 - yes), "The": 0.1}
        draw = random.Random(request.get("seed"))
        texts = ["Yes." if draw.random() < yes else "No." for _ in range(request.get("n", 1))]
        choices = [given or choice(text, top if log_probs and request.get("logprobs") else None) for text in texts]
        return 200, {"model": "stand-in", "choices": choices}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = reply(request | {"headers": self.headers})
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            if status == 307:
                self.send_header("Location", body)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 32
        server.server_bind()
        server.server_activate()
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/v1", []
        server.log_odds, server.override = log_odds, lambda _: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
