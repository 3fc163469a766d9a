"""Real SGLang servers with a tiny Qwen3.5, whose recurrent state passes through the store."""

import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from ..recurrent import write_qwen35
from ..servers import ask
from .launch import PAGE, sglang, terrace_flags

FLAGS = ["--max-mamba-cache-size=32"]


def tokens(count, seed):
    return random.Random(seed).choices(range(3, 300), k=count)


class Reply:
    def __init__(self, url, prompt, count=24):
        sampling = {"temperature": 0, "max_new_tokens": count, "ignore_eos": True}
        reply = ask(url + "/generate", {"input_ids": prompt, "sampling_params": sampling, "return_logprob": True})
        self.prompt, self.text, self.cached = prompt, reply["text"], reply["meta_info"]["cached_tokens"]
        self.logprobs, self.ids, _ = map(list, zip(*reply["meta_info"]["output_token_logprobs"], strict=True))

    def check(self, model):
        """Compares the reply with that of transformers, which has no cache."""
        with torch.inference_mode():
            logits = model(torch.tensor([self.prompt + self.ids[:-1]])).logits[0, -len(self.ids) :]
        best = logits.log_softmax(-1).max(-1)
        assert self.ids == best.indices.tolist()
        assert self.logprobs == pytest.approx(best.values.tolist(), abs=1e-3)


def test_a_restarted_sglang_restores_states_from_disk(store, tmp_path, eventually):
    folder = write_qwen35(tmp_path / "model")
    long, short, forked = tokens(1300, 0), tokens(500, 1), tokens(1300, 2)
    with sglang(tmp_path / "first", folder, *FLAGS, *terrace_flags(store)) as url:
        cold = Reply(url, long)
        first_turn = Reply(url, short, 40)
        Reply(url, forked, 1)
        # Each chunk of 512 tokens leaves a state, and so do a prompt's last whole page and every 256th token of a reply.
        eventually(lambda: store.metric("pages", tier="ram") >= 2 * (20 + 3) + (8 + 2), 20)
    store.restart()
    with sglang(tmp_path / "second", folder, *FLAGS, *terrace_flags(store)) as url:
        warm = Reply(url, long)
        hits = store.metric("hits_total", tier="disk"), store.metric("hits_total", tier="ram")
        second_turn = Reply(url, short + first_turn.ids + tokens(100, 3))
        # The store has full pages up to the fork, but the last state before it is at the first chunk's end.
        forks = [Reply(url, forked[:900] + tokens(300, seed)) for seed in (4, 5, 6)]

    assert (cold.cached, warm.cached, hits) == (0, 20 * PAGE, (20 + 1, 0))
    assert warm.text == cold.text and warm.logprobs == pytest.approx(cold.logprobs, abs=1e-4)
    assert second_turn.cached == 512
    assert [fork.cached for fork in forks] == [512, 512, 14 * PAGE]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for reply in (cold, warm, second_turn, *forks):
        reply.check(model)
