"""Write the expected results for internal/prompt/tokenizer and internal/prompt/chat.

    python scripts/make_text_fixtures.py [FOLDER_OF_SMOLLM2_135M_INSTRUCT]

Trains a small tokenizer in each model family's style, and records what transformers makes
of it. With a folder, also records the real SmolLM2 tokenizer, and downloads and records the
tokenizers and templates of the models that call tools. Needs transformers 5 and jinja2.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

Json = dict[str, Any]

PROMPT = Path(__file__).resolve().parent.parent / "internal" / "prompt"
TOKENIZERS = PROMPT / "tokenizer" / "testdata"
CHAT = PROMPT / "chat" / "testdata"

TEXTS = [
    "",
    " ",
    "Hello, world! It's the user's turn; THEY'LL wait, we'Re told.",
    "  two spaces,   three\tand a tab \n\n  \r\n end  ",
    "def f(x):\n    return x  1234567 + 3.14\n\n\n        # 42nd ½ ٣٤٥\n",
    "café cafe\u0301 Å \u212b ﬁn 你好，世界 한국어 👩‍👩‍👧 \U0001d11e\u00a0\u3000x\x00\x7f\x1f",
    "<s>one</s> two<s> three </s><unk>",
    "<|im_start|>user\nhi<|im_end|>\n<think> hm </think><|endoftext|>",
    "<|begin_of_text|>a<|eot_id|> <bos><start_of_turn>b <b>bold</b> ▁▁x<mask>",
    "a  [L]  b  [R]  c [R] [L]d word swords word_ (word) [N] x[N] ő! o\u030b!",
    "the theme there wholeword " * 3 + "e" * 70 + " " * 70 + "in" * 40,
    "x" + "\u0301" * 33 + " e\u034f\u0301",
]

# The control text makes BPE able to reach some control tokens from plain text.
CORPUS = [*TEXTS[2:5], "the user and the assistant said in the system that there is a tool", "é你好  \n\n"] * 3
CORPUS += ["</s>", "<think>", "<bos>", "a> <b", "eeee", "inin", "    "] * 9

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
GRANITE = ["<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>", "<|tool_call|>"]
AS_IS = {"tokenizer_class": "PreTrainedTokenizerFast"}


def train(byte_level: bool, split: bool = True) -> Json:
    tokenizer = Tokenizer(models.BPE())
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options: Json = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never", split=split)
        options = {"special_tokens": ["<unk>", *(f"<0x{b:02X}>" for b in range(256))]}
    trainer = trainers.BpeTrainer(vocab_size=480, max_token_length=9, show_progress=False, **options)
    tokenizer.train_from_iterator(CORPUS, trainer)
    model: Json = json.loads(tokenizer.to_str())["model"]
    if not byte_level:
        model.update(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    return model


def added(*contents: str, **flags: bool) -> list[Json]:
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return [{"content": content, **off, **flags} for content in contents]


def sequence(key: str, *steps: Json) -> Json:
    return {"type": "Sequence", key: list(steps)}


def byte_level(use_regex: bool = True, prefix: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": use_regex}


def split_on(behavior: str = "Isolated", invert: bool = False, **pattern: str) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def before_bytes(*steps: Json) -> Json:
    return sequence("pretokenizers", *steps, byte_level(use_regex=False))


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def metaspace(scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def post_processor(ids: dict[str, int], *single: str) -> Json:
    items = [{"Sequence" if s == "A" else "SpecialToken": {"id": s, "type_id": 0}} for s in single]
    special = {s: {"id": s, "ids": [ids[s]], "tokens": [s]} for s in single if s != "A"}
    return {"type": "TemplateProcessing", "single": items, "pair": items, "special_tokens": special}


def family(model_type: str, model: Json, tokens: list[Json], single: list[str], config: Json, **parts: Json) -> Json:
    """Return the files of a model folder, by name."""
    ids = dict(model["vocab"])
    tokens = [{"id": ids.setdefault(t["content"], len(ids)), **t} for t in tokens]
    if single:
        offsets = [] if model["byte_fallback"] else [byte_level()]
        parts["post_processor"] = sequence("processors", *offsets, post_processor(ids, *single))
    decoder = {str(t["id"]): {k: v for k, v in t.items() if k != "id"} for t in tokens}
    return {
        "config.json": {"model_type": model_type},
        "tokenizer.json": {"version": "1.0", "added_tokens": tokens, **parts, "model": model},
        "tokenizer_config.json": {**config, "added_tokens_decoder": decoder},
    }


def families() -> dict[str, Json]:
    in_bytes, in_pieces = train(byte_level=True), train(byte_level=False)
    whole_words = {**in_bytes, "ignore_merges": True}
    whole_words["vocab"] = {**in_bytes["vocab"], "Ġwholeword": len(in_bytes["vocab"])}
    old_merges = {**in_bytes, "merges": [" ".join(pair) for pair in in_bytes["merges"]]}
    unfuse = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    llama_parts = {
        "normalizer": sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")),
        "decoder": sequence("decoders", *unfuse, {"type": "Strip", "content": " ", "start": 1, "stop": 0}),
    }
    llama = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    headers = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|python_tag|>"]
    flagged = added("[L]", lstrip=True) + added("[R]", rstrip=True) + added("word", single_word=True)
    flagged += added("[N]", "ő!", normalized=True)
    digits = {"type": "Digits", "individual_digits": True}
    return {
        "smollm2": family(
            "llama", old_merges, added(*CHATML, special=True), [],
            {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|im_end|>"},
            pre_tokenizer=sequence("pretokenizers", digits, byte_level()), decoder=byte_level(),
        ),
        "llama3": family(
            "llama", whole_words, added(*headers, special=True), [headers[0], "A"],
            {**AS_IS, "bos_token": headers[0], "eos_token": "<|eot_id|>"},
            pre_tokenizer=before_bytes(split_on(Regex=CONTRACTIONS + r"\p{N}{1,3}" + REST)), decoder=byte_level(),
        ),
        "qwen3": family(
            "qwen3", in_bytes, added(*CHATML, special=True) + added(*TAGS) + flagged, [],
            {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None, "eos_token": "<|im_end|>", "unk_token": None},
            normalizer={"type": "NFC"}, decoder=byte_level(),
            pre_tokenizer=before_bytes(split_on(Regex=CONTRACTIONS + r"\p{N}" + REST)),
        ),
        "granite": family(
            "granitemoe", in_bytes, added(*GRANITE, special=True), [],
            {"tokenizer_class": "GPT2Tokenizer", "bos_token": GRANITE[0], "eos_token": GRANITE[0], "unk_token": GRANITE[0]},
            pre_tokenizer=byte_level(), decoder=byte_level(),
        ),
        "smollm3": family(
            "smollm3", whole_words, added(*CHATML, special=True) + added(*TAGS), [], {**AS_IS, "eos_token": "<|im_end|>"},
            pre_tokenizer=before_bytes(split_on(Regex=CONTRACTIONS + r"\p{N}{1,3}" + REST)), decoder=byte_level(),
        ),
        "llama2": family(
            "llama", in_pieces,
            added("<unk>", "<s>", special=True) + added("</s>", special=True, normalized=True)
            + added("<|user|>", "<|assistant|>", "<|secret|>") + flagged,
            ["<s>", "A"], {**llama, "legacy": False}, **llama_parts,
        ),
        "nanbeige": family(
            "nanbeige", in_pieces,
            added("<unk>", "<s>", "</s>", *CHATML, special=True) + added(*TAGS, normalized=True),
            ["<|im_start|>", "A"],
            {**llama, "legacy": True, "add_prefix_space": True, "bos_token": "<|im_start|>", "eos_token": "<|im_end|>"},
            **llama_parts,
        ),
        "gemma3": family(
            "gemma3_text", train(byte_level=False, split=False),
            added("<unk>", "<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>", special=True)
            + added("<mask>", "\n", "\n\n", "\n\n\n", "▁▁", "<b>", "</b>"),
            ["<bos>", "A"], {"tokenizer_class": "GemmaTokenizer"},
            normalizer=replace(" ", "▁"), pre_tokenizer=split_on("MergedWithPrevious", String=" "),
            decoder=sequence("decoders", *unfuse),
        ),
    }  # fmt: skip


def with_last_merge(model: Json, left: str, right: str) -> Json:
    """Return a BPE model's vocabulary and merges, with its last merge replaced."""
    *merges, last = model["merges"]
    vocab = dict(model["vocab"])
    vocab[left + right] = vocab.pop("".join(last))
    return {"vocab": vocab, "merges": [*merges, [left, right]]}


def variants(folders: dict[str, Json]) -> list[Json]:
    """Return changes to the families' files, each of which tries one more component."""
    cases: list[Json] = []

    def case(name: str, base: str, config: Json, **tokenizer: Any) -> None:
        cases.append({"name": name, "base": base, "patch": {"tokenizer_config.json": config, "tokenizer.json": tokenizer}})

    for name in folders:
        case(name, name, {})
        case(f"{name} file", name, AS_IS)
    case("no prefix space", "llama2", {"add_prefix_space": False, "add_bos_token": False})
    case("prefix space", "smollm2", {"add_prefix_space": True})
    case("llama class on bytes", "llama3", {"tokenizer_class": "LlamaTokenizerFast"})
    case("class from model type", "gemma3", {"tokenizer_class": None})
    marked = with_last_merge(folders["qwen3"]["tokenizer.json"]["model"], "x", "Ì")  # the first byte of a combining mark
    case("qwen2 class cuts at marks", "qwen3", {}, model=marked)
    case("qwen3.5 class", "qwen3", {"tokenizer_class": "Qwen3_5Tokenizer"}, model=marked)
    # Qwen3.5 is published with Qwen2's class, which its model type overrides.
    case("qwen3.5 model type", "qwen3", {}, model=marked)
    cases[-1]["patch"]["config.json"] = {"model_type": "qwen3_5"}
    case("new special tokens", "llama3", {"pad_token": "<s>", "additional_special_tokens": ["</s>"]})
    for scheme, split in [("always", True), ("first", True), ("first", False), ("never", False)]:
        step = metaspace(scheme, split)
        case(f"metaspace {scheme} {split}", "nanbeige", AS_IS, normalizer=None, pre_tokenizer=step)
    for fuse, unk in [(True, "<unk>"), (False, "<unk>"), (False, None)]:
        case(f"unk {fuse} {unk}", "llama2", AS_IS, model={"byte_fallback": False, "fuse_unk": fuse, "unk_token": unk})
    for behavior in ["Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for invert in [False, True]:
            step = split_on(behavior, invert, Regex=r"[eé\s]")
            case(f"{behavior} {invert}", "llama3", {}, pre_tokenizer=before_bytes(step))
    case("digit runs", "llama3", {}, pre_tokenizer=before_bytes({"type": "Digits", "individual_digits": False}))
    squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    case("NFKC", "llama3", {}, normalizer=sequence("normalizers", {"type": "NFKC"}, squeeze))
    ids = {t["content"]: t["id"] for t in folders["llama2"]["tokenizer.json"]["added_tokens"]}
    case("end token", "llama2", {}, post_processor=post_processor(ids, "<s>", "A", "</s>"))
    return cases


def patched(base: Json, patch: Json) -> Json:
    """Replace base's fields, except that model is itself patched."""
    return {**base, **{k: {**base[k], **v} if k == "model" else v for k, v in patch.items()}}


def write_folder(folder: Path, files: Json) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")


def write_lines(path: Path, rows: list[Json]) -> None:
    path.parent.mkdir(exist_ok=True)
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8")


def encodings(folder: Path | str, texts: list[str]) -> Json:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer(text)["input_ids"] for text in texts]
    # skip_special_tokens would miss a special token that the normalizer changes.
    special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    decoded = [tokenizer.backend_tokenizer.decode([i for i in row if i not in special]) for row in ids]
    eos = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    return {"eos": eos, "ids": ids, "decoded": decoded}


def tokenizer_cases(folders: dict[str, Json], texts: list[str]) -> list[Json]:
    cases = variants(folders)
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            files = folders[case["base"]]
            write_folder(Path(folder), {name: patched(files[name], case["patch"].get(name, {})) for name in files})
            case.update(encodings(folder, texts))
    return cases


def say(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(call_id: str, **arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": "search", "arguments": arguments}}


SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "items": {"type": "number", "maximum": 1e16}}}
TOOL = {"type": "function", "function": {"name": "search", "description": "a < b & 'é'", "parameters": SCHEMA}}
FIRST_CALL = call("c1", z='it\'s "x"\n', items=[1.0, None, True, {"k": "é'"}], big=2**64, empty={})
REQUESTS: list[Json] = [
    {"messages": [say("user", "Hello")]},
    {
        "messages": [
            say("system", " Be brief.\u00a0\n"),
            say("user", "\n\n <b>the</b>  1 <| x |> cafe\u0301\n", name="ann"),
            say("assistant", "\nthere \x1f", reasoning_content="old"),
            say("user", ""),
        ],
        "kwargs": {"enable_thinking": False, "day": "Monday"},
    },
    {
        "messages": [
            say("user", "Look it up"),
            say("assistant", "", reasoning_content="\nhm\n", tool_calls=[FIRST_CALL, call("c2")]),
            say("tool", '{"a": "é"}', tool_call_id="c1"),
            say("tool", "none {}", tool_call_id="c2"),
            say("assistant", "Again", tool_calls=[call("c3", z="{}")]),
            say("tool", "ok", tool_call_id="c3"),
        ],
        "tools": [TOOL],
    },
]


# The Go tests give templates the same date.
TODAY = date(2026, 3, 9)


def chat_result(tokenizer: Any, request: Json, template: str | None, tools_variable: str = "tools") -> Json:
    variables = {tools_variable: request.get("tools"), **request.get("kwargs", {})}
    try:
        with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: TODAY):
            ids = tokenizer.apply_chat_template(
                request["messages"], chat_template=template, add_generation_prompt=True, return_dict=False, **variables
            )
    except TemplateError as error:
        return {"error": str(error)}
    return {"ids": ids}


def chat_cases() -> list[Json]:
    cases = []
    for template, name, tools_variable in [
        ("thinking.jinja", "qwen3", "tools"),
        ("headers.jinja", "llama3", "tools"),
        ("turns.jinja", "gemma3", "tools"),
        ("parameters.jinja", "nanbeige", "tools"),
        ("roles.jinja", "llama2", "tools"),
        ("../chatml.jinja", "smollm2", "tools"),
        ("dated.jinja", "smollm3", "xml_tools"),
        ("list.jinja", "granite", "tools"),
    ]:
        tokenizer = AutoTokenizer.from_pretrained(TOKENIZERS / name)
        source = (CHAT / template).read_text("utf-8")
        results = [chat_result(tokenizer, request, source, tools_variable) for request in REQUESTS]
        cases.append({"template": template, "tokenizer": name, "results": results})
    return cases


def smollm3_reply(reasoning: str, lines: list[str], calls: list[str]) -> str:
    tagged = [f"<tool_call>\n{one}\n</tool_call>" for one in calls]
    return f"<think>\n{reasoning}\n</think>\n" + "\n".join(lines + tagged)


def granite_reply(_reasoning: str, lines: list[str], calls: list[str]) -> str:
    return "\n".join([*lines, "<|tool_call|>[" + ", ".join(calls) + "]"])


def replayed(request: Json, reply: Callable[[str, list[str], list[str]], str]) -> Json:
    """Return the request with its calls in the text, as a user of a template that renders none would send it."""
    messages = []
    for message in request["messages"]:
        content = message["content"]
        calls = [json.dumps(one["function"], ensure_ascii=False) for one in message.get("tool_calls", [])]
        if calls:
            content = reply(message.get("reasoning_content", "").strip(), content.splitlines(), calls)
        messages.append(say(message["role"], content))
    return {**request, "messages": messages}


def record_tool_models() -> None:
    tokenizers, templates = [], []
    for model, tools_variable, reply in [
        ("HuggingFaceTB/SmolLM3-3B", "xml_tools", smollm3_reply),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", "tools", granite_reply),
    ]:
        tokenizer = AutoTokenizer.from_pretrained(model)
        results = [chat_result(tokenizer, request, None, tools_variable) for request in REQUESTS]
        replay = chat_result(tokenizer, replayed(REQUESTS[-1], reply), None, tools_variable)
        tokenizers.append({"model": model, **encodings(model, TEXTS)})
        templates.append({"model": model, "results": results, "replayed": replay})
    write_lines(TOKENIZERS / "tool_models.json", tokenizers)
    write_lines(CHAT / "tool_models.json", templates)


VARIABLES = {"s": " a b\u00a0c é\x1f", "d": {"z": 1.0, "items": [None, True, 1e-7, "<'é😀\x01\x7f>"], "e": {}}}
SNIPPETS = [
    "a\r\n  {% if true %}\r\n  b\n  {% endif %}  \n\t{# c #}\nd {% if true %}\ne{% endif %}\n",
    "  {%+ if true +%}\n a {{- 'b' -}} \n {#- c -#} d {{ 'e' }}{%- endif %} f\n\n",
    "{% raw %}\n {{ a }} {% if %}\n  {% endraw %}\nb {{ '}} %}' }}{{ {'a': {'b': 1}}['a'] }}",
    r"""{{ '\u00e9\x41\101\r\q\'"\\' "b" }}""",
    "{{ d }} {{ none }} {{ missing }} {{ 100000000.0 }} {{ d|string }} {{ s.split() }}",
    "{{ none ~ d.z ~ 'x' ~ d['items'] ~ true ~ (1 + 2) ~ s|length }} {{ '-' * 3 ~ 1 }}",
    "{{ d|tojson }} {{ d|tojson(indent=2) }} {{ d|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{{ [s|trim, s.strip(), s.lstrip(), s.rstrip(), s.strip(' a'), s|trim('a ')] }}",
    "{{ [s.split(' '), s.split(' ', 1), s.split(none, 1), s.rsplit(' ', 1), s.split('b')[-1].strip().upper()] }}",
    "{{ [s.find('é'), s.rfind(' '), s.find('q'), s.startswith(('q', ' a')), s.endswith('q')] }}",
    "{{ [s[1:], s[:-2], s[::-1], s[-99:3], s[5:1:-2], d['items'][1:d|length], [1, 2, 3][9::-1]] }}",
    "{{ '{} {{}} {x}'.format('{x}', x=none) }} {{ '{1}{0}'.format(1, 2) }} {{ ', '.join(d.keys()) }}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{{ d.get('q') }} {{ d.get('q', 1) }} {{ d.values()|list }}",
    "{{ [s is sequence, d is iterable, none is iterable, 1 is not iterable, missing is iterable] }}",
    "{% set x = 0 %}{% for i in [1, 2, 3] %}{% if i == 2 %}{% set x = i %}{% endif %}{{ x }}{% endfor %}{{ x }}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% set a, b = 1, 'two' %}{% set c %} {{ b }} {% endset %}{{ [a, c] }}",
    "{% generation %}\n a {{ 'b' in missing }}{% endgeneration %} {{ 'b' not in missing }}",
    "{% for k, v in {'B': 1, 'a': 2, '_': 3}|dictsort %}{{ k }}{{ v }}{% endfor %} {{ d|dictsort(reverse=true)|first|first }}",
    "{{ ['a', 'B']|map('upper')|list }} {{ s['k'] is defined }} {{ d['items']['k'] is defined }} {{ 'a' in ['a'] }}",
]


def main() -> None:
    folders = families()
    for name, files in folders.items():
        write_folder(TOKENIZERS / name, files)
    write_lines(TOKENIZERS / "texts.json", [{"text": text} for text in TEXTS])
    write_lines(TOKENIZERS / "cases.json", tokenizer_cases(folders, TEXTS))
    write_lines(CHAT / "requests.json", REQUESTS)
    write_lines(CHAT / "cases.json", chat_cases())
    snippets = [{"source": s, "vars": VARIABLES, "want": _compile_jinja_template(s).render(VARIABLES)} for s in SNIPPETS]
    write_lines(CHAT.parent / "render" / "testdata" / "cases.json", snippets)
    if len(sys.argv) > 1:
        real = AutoTokenizer.from_pretrained(sys.argv[1])
        write_lines(TOKENIZERS / "real.json", [encodings(sys.argv[1], TEXTS)])
        write_lines(CHAT / "real.json", [chat_result(real, request, None) for request in REQUESTS])
        record_tool_models()


if __name__ == "__main__":
    main()
