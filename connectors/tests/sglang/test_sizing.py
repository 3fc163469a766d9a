"""What `terrace trace` and `terrace replay` predict for a real SGLang behind the gateway."""

import json
import os
import random
import subprocess

import pytest

from ..servers import ask, text
from .launch import CHECKPOINT, NAME, terrace_serve

# Each is one token, and they have about as many bytes as a real tokenizer's.
WORDS = [" the", " a", " to", " she", " of", " on", " and", " in", " shelf", " that", " self"]
TURNS = 80
CONVERSATIONS = 10
# A page has 128 KiB. SGLang's device pool holds 40 of them, its host pool 60, and the store 80.
ENGINE_FLAGS = ["--max-total-tokens=2560", "--hicache-ratio=1.5"]
RAM_MIB = 10


def send_turns(url):
    """Sends conversations that share a system prompt, and now and then go back. Returns the share of tokens that hit."""
    chance = random.Random(1)

    def message(role, length):
        return {"role": role, "content": "".join(chance.choices(WORDS, k=length))}

    system = message("system", 300)
    histories = [[system] for _ in range(CONVERSATIONS)]
    cached = prompts = 0
    for _ in range(TURNS):
        history = chance.choice(histories)
        if len(history) > 9:
            del history[1:]
        elif len(history) > 3 and chance.random() < 0.15:
            del history[-2:]
        history.append(message("user", chance.randrange(100, 330)))
        reply = ask(url + "/v1/chat/completions", {"model": NAME, "messages": history, "max_tokens": 6, "temperature": 0})
        history.append({"role": "assistant", "content": text(reply)})
        cached += reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        prompts += reply["usage"]["prompt_tokens"]
    return cached / prompts


def terrace(*arguments):
    return subprocess.check_output([os.environ["TERRACE_TEST_BINARY"], *arguments], text=True)


def serve(folder, ram_mib):
    folder.mkdir()
    return terrace_serve(folder, CHECKPOINT, [f"--ram-cache={ram_mib}MiB", "--disk-cache=0"], ENGINE_FLAGS)


def test_a_trace_predicts_the_hit_rate_at_its_own_size_and_at_twice_the_ram(tmp_path):
    trace = tmp_path / "trace.jsonl"
    with serve(tmp_path / "small", RAM_MIB) as url:
        small = send_turns(url)
        trace.write_text(terrace("trace", "--addr", url))
        sizing = json.loads(terrace("report", "--addr", url, "--json"))["sizing"]
    with serve(tmp_path / "large", 2 * RAM_MIB) as url:
        large = send_turns(url)

    same = json.loads(terrace("replay", trace, "--json"))
    twice = json.loads(terrace("replay", trace, "--json", f"--ram-cache={2 * RAM_MIB}MiB"))
    print(f"real {small:.2%} and {large:.2%}, predicted {same['hit_rate']:.2%} and {twice['hit_rate']:.2%}")
    assert small < large - 0.05, "the small store was never short of room"
    assert same["requests"] == TURNS
    assert same["actual_hit_rate"] == pytest.approx(small)
    assert same["hit_rate"] == pytest.approx(small, abs=0.01)
    assert twice["hit_rate"] == pytest.approx(large, abs=0.01)
    (reported,) = (change for change in sizing["changes"] if (change["tier"], change["factor"]) == ("ram", 2))
    assert reported["hit_rate"] == pytest.approx(large, abs=0.01)
