"""Real vLLM engines on the CPU: in this process for the tiny checkpoints, and as servers for the real model."""

import functools
import gc
import importlib.metadata
import os
import random
import sys
import tempfile
from pathlib import Path

import pytest

_MODELS = Path(__file__).parents[3] / "testdata" / "models"

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    OMP_NUM_THREADS="1",
    # Drafting starts Numba, which would change that count. Later engines then answer wrongly, even without a connector.
    NUMBA_NUM_THREADS="1",
    # Servers would otherwise spend a third of their start on importing vLLM for one more process.
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
)


@pytest.fixture(scope="session", autouse=True)
def _import_path():
    """vLLM's command line looks for a distribution named vllm, which vllm-cpu does not provide."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        if not list(importlib.metadata.distributions(name="vllm")):
            version = importlib.metadata.version("vllm-cpu") + "+cpu"
            (info := Path(folder, f"vllm-{version}.dist-info")).mkdir()
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
        patch.setenv("PYTHONPATH", os.pathsep.join([folder, str(Path(__file__).parents[2])]), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def tokens():
    return lambda count, seed=0: random.Random(seed).choices(range(3, 300), k=count)


class Reply:
    def __init__(self, output):
        self.cached, self.ids = output.num_cached_tokens, list(output.outputs[0].token_ids)
        self.logprobs = [step[token].logprob for token, step in zip(self.ids, output.outputs[0].logprobs, strict=True)]

    def same(self, other):
        """A random model's likeliest token says little of its KV, so the probabilities must agree too."""
        return self.ids == other.ids and self.logprobs == pytest.approx(other.logprobs, abs=1e-4)


class Engine:
    def __init__(self, store, model, page_size, settings, **arguments):
        from vllm import LLM

        if store:
            arguments["kv_transfer_config"] = {
                "kv_connector": "TerraceConnector",
                "kv_connector_module_path": "terrace_kv.vllm",
                "kv_role": "kv_both",
                "kv_connector_extra_config": {"store": store.addr, "page_size": page_size, **(settings or {})},
            }
        defaults = {"dtype": "float32", "block_size": 32, "max_model_len": 2048, "max_num_batched_tokens": 200}
        self.llm = LLM(
            str(_MODELS / model),
            enforce_eager=True,
            skip_tokenizer_init=True,
            max_num_seqs=8,
            kv_cache_memory_bytes=64 << 20,
            **defaults | arguments,
        ).llm_engine
        self.scheduler, self._count = self.llm.engine_core.engine_core.scheduler, 0

    def add(self, prompt, count=8, salt=None, **params):
        from vllm import SamplingParams

        self._count += 1
        extra = {"kv_transfer_params": params} if params else None
        sampling = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True, logprobs=0, extra_args=extra)
        prompt = prompt if isinstance(prompt, dict) else {"prompt_token_ids": prompt}
        self.llm.add_request(str(self._count), prompt | ({"cache_salt": salt} if salt else {}), sampling)
        return str(self._count)

    def drain(self):
        """Steps until every save has ended, and checks that every block is free then."""
        replies = {}
        while self.llm.has_unfinished_requests() or self.scheduler.has_requests():
            replies |= {int(output.request_id): Reply(output) for output in self.llm.step() if output.finished}
        pool = self.scheduler.kv_cache_manager.block_pool
        assert pool.get_num_free_blocks() == pool.num_gpu_blocks - 1
        return [replies[n] for n in sorted(replies)]

    def ask(self, prompt, count=8, keep_device=False, **options):
        if not keep_device:
            assert self.llm.reset_prefix_cache()
        self.add(prompt, count, **options)
        return self.drain()[0]

    def close(self):
        from vllm.distributed import cleanup_dist_env_and_memory
        from vllm.distributed.kv_transfer import ensure_kv_transfer_shutdown

        self.llm.engine_core.shutdown()
        ensure_kv_transfer_shutdown()
        cleanup_dist_env_and_memory()
        gc.unfreeze()


@pytest.fixture(scope="session")
def _kernels():
    """vLLM expects to register them once in a process, and fails to do it again after drafting."""
    from vllm.platforms.cpu import CpuPlatform

    once = staticmethod(functools.cache(CpuPlatform.register_triton_kernel_overrides))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuPlatform, "register_triton_kernel_overrides", once)
        yield


@pytest.fixture
def engine(_kernels):
    """Starts an engine, after stopping the last one: vLLM keeps a worker's connector in a global."""
    running = []

    def start(store, model="gemma3", page_size=64, settings=None, **arguments):
        if running:
            running.pop().close()
        running.append(Engine(store, model, page_size, settings, **arguments))
        return running[0]

    yield start
    if running:
        running.pop().close()


@pytest.fixture(params=["in step", "ahead", "drafts"])
def scheduling(request, monkeypatch):
    """On an accelerator vLLM schedules a step ahead by default. Its CPU platform turns that off."""
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def keep_ahead(config):
        update(config)
        config.scheduler_config.async_scheduling = True

    if request.param == "ahead":
        monkeypatch.setattr(CpuPlatform, "check_and_update_config", staticmethod(keep_ahead))
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2, "prompt_lookup_min": 1}
    return {"speculative_config": drafts} if request.param == "drafts" else {}
