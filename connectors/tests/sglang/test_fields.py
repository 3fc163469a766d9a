"""Fields that a real SGLang server carries out, sent through the gateway."""

import json
import re

import pytest

from ..servers import ask, text
from .launch import CHECKPOINT, NAME, terrace_serve

END = json.loads((CHECKPOINT / "config.json").read_text())["eos_token_id"]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    flags = ["--grammar-backend=xgrammar", "--reasoning-parser=qwen3", "--enable-priority-scheduling"]
    with terrace_serve(tmp_path_factory.mktemp("fields"), CHECKPOINT, [], flags) as url:
        yield url


def chat(url, **fields):
    body = {"model": NAME, "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 20, "temperature": 0}
    return ask(url + "/v1/chat/completions", body | fields)


def test_a_priority_leaves_the_reply_as_it_is(url):
    assert text(chat(url, priority=-3, **NO_THINKING)) == text(chat(url, **NO_THINKING)) != ""


def test_min_tokens_holds_off_the_end(url):
    eager = {"logit_bias": {str(END): 100}, **NO_THINKING}
    assert chat(url, **eager)["usage"]["completion_tokens"] == 1
    assert chat(url, min_tokens=7, **eager)["usage"]["completion_tokens"] == 8


def test_a_regex_shapes_the_reply(url):
    pattern = r"[0-9]{3}-[a-c]{2}"
    assert re.fullmatch(pattern, text(chat(url, regex=pattern, **NO_THINKING)))


def test_a_thinking_budget_leaves_room_for_an_answer(url):
    """The random model never ends its reasoning by itself."""
    thinking = {"max_tokens": 150, "ignore_eos": True, "chat_template_kwargs": {"enable_thinking": True}}
    endless = chat(url, **thinking)
    assert endless["choices"][0]["message"]["reasoning_content"] and not text(endless)
    limited = chat(url, thinking_budget=8, **thinking)
    assert limited["choices"][0]["message"]["reasoning_content"] and text(limited)
    assert limited["usage"]["completion_tokens"] == 150
