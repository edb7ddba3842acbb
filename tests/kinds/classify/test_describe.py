import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

import unskew
from unskew import UnskewError
from unskew.kinds.classify.recipes import read_list
from unskew.llm.chat import Reply, local_chat

TASK = {"target": "pet", "columns": {"pet": {"cat": ["a tabby"], "dog": []}}, "tod": {"epochs": 2}}


@pytest.mark.parametrize(
    ("text", "cut_off", "expected"),
    [
        ('Sure! Here they are:\n\n1. "A grey cat."\n2) **A kitten**\nEnjoy!', False, ["A grey cat", "A kitten"]),
        ("- a pug\n- a collie\n- a Great Da", True, ["a pug", "a collie"]),
        ('["a pug", "a collie"]', False, ["a pug", "a collie"]),
        ("<think>\n1. plan\n</think>\na pug\na collie\na boxer", False, ["a pug", "a collie", "a boxer"]),
        ("Let me plan.\n1. breeds\n2. colours\n</think>\n1. a pug", False, ["a pug"]),
        ("[THINK]- breeds[/THINK]- a pug", False, ["a pug"]),
        ("<think>\n1. breeds\n2. colours\n3. si", True, []),
        ("I cannot help with that.", False, []),
        ("", True, []),
    ],
)
def test_lists_are_read_however_they_are_written(text, cut_off, expected):
    assert read_list(Reply(text, cut_off)) == expected


@pytest.fixture
def server():
    """An endpoint on loopback. It gives the replies in `script` first, then fresh lists."""
    numbers = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            http.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            http.keys.append(self.headers["Authorization"])
            message = {"content": f"1. A Tabby\n2. thing {next(numbers)}\n3. thing {next(numbers)}\n4. cut sh"}
            status, body = (
                http.script.pop(0)
                if http.script
                else (200, json.dumps({"choices": [{"message": message, "finish_reason": "length"}]}))
            )
            status, body = http.override(request) or (status, body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    http = HTTPServer(("127.0.0.1", 0), Handler)
    http.script, http.keys, http.url = [], [], f"http://127.0.0.1:{http.server_port}/v1"
    http.requests, http.override = [], lambda _: None
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    yield http
    http.shutdown()
    http.server_close()


def test_trouble_is_ridden_out_and_a_rerun_asks_nothing(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-only")
    server.script += [(429, "{}"), (503, "{}"), (200, "<html>"), (200, '{"choices": []}')]
    options = {"llm": "m", "endpoint": server.url, "count": 4, "recipe": "attributes", "output": tmp_path / "task.toml"}
    task = unskew.describe(TASK, **options)
    cats, dogs = task.descriptions("pet")
    assert (len(cats), len(dogs), len({*cats, *dogs}), cats[0], task.tod.epochs) == (4, 4, 8, "a tabby", 2)
    assert all(text.startswith("thing") for text in cats[1:] + dogs)
    assert [len(texts) for texts in task.details.values()] == [10] * 10
    assert set(server.keys) == {"Bearer no-key"}
    asked = len(server.keys)
    assert unskew.describe(TASK, **options) == task
    assert len(server.keys) == asked


def test_a_refusal_keeps_what_was_written_and_never_shows_the_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSKEW_API_KEY", "secret-123")
    good = json.dumps({"choices": [{"message": {"content": "1. a kitten"}, "finish_reason": "stop"}]})
    server.script += [(200, good), (401, '{"error": {"message": "bad key secret-123"}}')]
    with pytest.raises(UnskewError, match="401") as caught:
        unskew.describe(TASK, llm="m", endpoint=server.url, count=2, output=tmp_path / "task.toml")
    assert "secret" not in str(caught.value) + (tmp_path / "task.toml").read_text()
    assert unskew.load_task(tmp_path / "task.toml").descriptions("pet")[0] == ["a tabby", "a kitten"]


REFUSALS = {
    "named": (400, "Unsupported parameter: '{}' is not supported with this model."),
    "a schema's": (422, "extra_forbidden at body.{}"),
    "unexplained": (400, "Request contains an invalid argument."),
}


@pytest.mark.parametrize("wording", REFUSALS)
@pytest.mark.parametrize(
    "refused", [["max_tokens"], ["seed"], ["seed", "max_tokens", "max_completion_tokens", "temperature"]]
)
def test_a_setting_that_the_endpoint_refuses_is_not_sent_again(server, tmp_path, refused, wording):
    status, message = REFUSALS[wording]
    server.override = lambda request: next(
        ((status, json.dumps({"error": {"message": message.format(name)}})) for name in refused if name in request),
        None,
    )
    task = unskew.describe(TASK, llm="m", endpoint=server.url, count=6, output=tmp_path / "task.toml")
    assert [len(texts) for texts in task.descriptions("pet")] == [6, 6]
    failed = [bool(server.override(request)) for request in server.requests]
    assert failed == sorted(failed, reverse=True) and sum(failed) <= 4
    if refused == ["max_tokens"]:
        assert "max_completion_tokens" in server.requests[-1]
        assert ("seed" in server.requests[-1]) == (wording != "unexplained")


def test_a_request_that_is_wrong_in_itself_ends_with_the_endpoints_reason(server, tmp_path):
    server.override = lambda _: (400, '{"error": {"message": "no such model"}}')
    with pytest.raises(UnskewError, match="no such model"):
        unskew.describe(TASK, llm="m", endpoint=server.url, count=2, output=tmp_path / "task.toml")


@pytest.mark.parametrize("thoughts", [None, "Okay, a list.\n1. think of breeds\n2. check them\n3. th"])
def test_a_reasoning_model_is_given_room_and_its_reasoning_is_dropped(server, tmp_path, thoughts):
    def reason(request):
        done = request["max_tokens"] > 2000
        answer = f"1. thing {len(server.requests)}"
        parts = [{"type": "thinking", "thinking": "1. plan"}, {"type": "text", "text": answer}]
        content = (f"{thoughts}</think>{answer}" if thoughts else parts) if done else thoughts
        choice = {"message": {"content": content}, "finish_reason": "stop" if done else "length"}
        return 200, json.dumps({"choices": [choice]})

    server.override = reason
    task = unskew.describe(TASK, llm="m", endpoint=server.url, count=2, output=tmp_path / "task.toml")
    assert task.descriptions("pet") == [["a tabby", "thing 2"], ["thing 3", "thing 4"]]


def test_a_local_model_whose_template_opens_the_reasoning_gives_only_its_answer(tmp_path, monkeypatch):
    tokenizer = transformers.GPT2Tokenizer(vocab={c: i for i, c in enumerate(ByteLevel.alphabet())}, merges=[])
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.chat_template = "{{ messages[0].content }}<think>\n"
    tokenizer.save_pretrained(tmp_path)
    transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4)).save_pretrained(tmp_path)
    written = tokenizer("1. a plan\n" * 9 + "</think>1. a pug<|endoftext|>", return_tensors="pt").input_ids
    monkeypatch.setattr(
        transformers.GPT2LMHeadModel,
        "generate",
        lambda _, input_ids, max_new_tokens, **__: torch.cat([input_ids, written[:, :max_new_tokens]], dim=1),
    )
    assert read_list(local_chat(str(tmp_path), "cpu")("List dogs.", 0, 50)) == ["a pug"]


def test_a_file_that_the_user_edited_is_never_rewritten(server, tmp_path):
    options = {"llm": "m", "endpoint": server.url, "output": (output := tmp_path / "task.toml")}
    unskew.describe(TASK, count=2, **options)
    assert len(unskew.describe(TASK, count=3, **options).descriptions("pet")[0]) == 3
    output.write_text(edited := output.read_text() + "# checked on Monday\n")
    asked = len(server.requests)
    with pytest.raises(UnskewError, match="may have been edited"):
        unskew.describe(TASK, count=5, **options)
    assert (output.read_text(), len(server.requests)) == (edited, asked)
