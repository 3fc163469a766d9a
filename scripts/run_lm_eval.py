"""Runs a multiple-choice task in lm-evaluation-harness, on transformers and twice on a Terrace server.

It writes each run's accuracy and log-likelihoods as JSON, for test/evaltest to compare.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.tasks import TaskManager

TASK = "questions"


def run(questions: Path, model: str, model_args: dict[str, Any], batch_size: int) -> dict[str, Any]:
    task = {
        "task": TASK,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(questions)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in ("acc", "acc_norm")],
    }
    results = lm_eval.simple_evaluate(
        model=model,
        model_args=model_args,
        tasks=[task],
        task_manager=TaskManager(include_defaults=False),
        batch_size=batch_size,
        device="cpu",
        bootstrap_iters=0,
    )
    samples = sorted(results["samples"][TASK], key=lambda sample: sample["doc_id"])
    answers = [answer for sample in samples for answer in sample["filtered_resps"]]
    return {
        "accuracy": results["results"][TASK]["acc,none"],
        "normalized_accuracy": results["results"][TASK]["acc_norm,none"],
        "log_likelihoods": [log_likelihood for log_likelihood, _ in answers],
        "greedy": [greedy for _, greedy in answers],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="the model's folder")
    parser.add_argument("--url", required=True, help="a server that has that model, and an empty cache")
    parser.add_argument("--questions", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path)
    args = parser.parse_args()

    server = {"model": args.model, "base_url": args.url + "/v1/completions"}
    runs = {
        "transformers": run(args.questions, "hf", {"pretrained": args.model, "dtype": "float32"}, batch_size=8),
        "cold": run(args.questions, "local-completions", server, batch_size=16),
        "cached": run(args.questions, "local-completions", server, batch_size=1),
    }
    args.out.write_text(json.dumps(runs))


if __name__ == "__main__":
    main()
