"""Times the gateway on long conversations, beside Hugging Face tokenizers on the same prompts.

Run it from the repository's root, with TERRACE_TEST_MODEL set. It needs Go and the tokenizers package.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer

RESULT = re.compile(r"^BenchmarkPrompt/(\w+)/(\d+)/(warm|cold)\S*\s+\d+\s+([\d.]+) ns/op", re.MULTILINE)


def time_gateway(folder: str, rounds: int) -> dict[tuple[str, str], dict[str, list[float]]]:
    """Returns the milliseconds of each round, by API and size, then by warm or cold."""
    command = ["go", "test", "./internal/gateway/promptbench", "-bench=.", "-benchtime=20x", f"-count={rounds}"]
    run = subprocess.run([*command, f"-prompts={folder}"], stdout=subprocess.PIPE, text=True, check=False)
    times: dict[tuple[str, str], dict[str, list[float]]] = {}
    for api, size, state, ns in RESULT.findall(run.stdout):
        times.setdefault((api, size), {}).setdefault(state, []).append(float(ns) / 1e6)
    if run.returncode or not times:
        sys.exit(f"{run.stdout}The benchmark failed, or was skipped because TERRACE_TEST_MODEL is not set.")
    return times


def time_tokenizers(tokenizer: Tokenizer, text: str) -> float:
    """Returns the milliseconds of its fastest call, which computes no offsets."""
    start = time.perf_counter()
    tokenizer.encode_batch_fast([text], add_special_tokens=False)
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="rounds to take the median of")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        times = time_gateway(folder, rounds)
        tokenizer = Tokenizer.from_file(str(Path(Path(folder, "model").read_text(), "tokenizer.json")))
        print("| API | Tokens | Grown by a turn | Cold | `tokenizers` |\n|---|---|---|---|---|")
        for (api, size), states in times.items():
            text = Path(folder, f"{api}-{size}.txt").read_bytes().decode()
            theirs = [time_tokenizers(tokenizer, text) for _ in range(rounds)]
            cells = (f"{statistics.median(ms):,.0f} ms" for ms in (states["warm"], states["cold"], theirs))
            print(f"| {api} | {int(size):,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
