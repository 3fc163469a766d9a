"""What the tiny checkpoints do not reach: other layouts of memory, adapters and images."""

import ctypes
from types import SimpleNamespace

import pytest

from terrace_kv import Namespace


def read(spans):
    return b"".join(ctypes.string_at(*span) for span in spans)


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize(
    ("layout", "split"), [(name, 1) for name in ("LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC")] + [("LBNHC", 2)]
)
def test_a_page_moves_its_own_blocks_in_every_layout(layout, split, staged):
    import torch

    from terrace_kv.vllm.memory import Memory, StagedMemory, layers_of
    from terrace_kv.vllm.messages import SKIP, Copy

    sizes = {"L": 2, "B": 6 * split, "H": 3, "N": 8 // split, "C": 4}
    cache = torch.randn([sizes[axis] for axis in layout]).permute([layout.index(axis) for axis in "LBHNC"])
    group = SimpleNamespace(layer_names=["a", "b", "shared"], kv_cache_spec=SimpleNamespace(unpadded_page_size_bytes=384))
    config = SimpleNamespace(prefix_cacheable_group_ids=[0], kv_cache_groups=[group])
    layers = layers_of(config, {"a": cache[0], "b": cache[1], "shared": cache[1]})
    memory = StagedMemory(layers, 1536) if staged else Memory(layers)
    source, target = [Copy(0, 0, b"", b"", {0: [4, 1]})], [Copy(0, 0, b"", b"", {0: [SKIP, 3]})]
    expected = cache.clone()
    expected[:, 3 * split : 4 * split] = cache[:, split : 2 * split]

    memory.gather(source)
    page = read(memory.spans(source)[0])
    assert len(page) == 1536 and page == read(Memory(layers).spans(source)[0])
    for address, length in memory.spans(target)[0]:
        ctypes.memmove(address, page, length)
        page = page[length:]
    memory.scatter(target)
    assert torch.equal(cache, expected)


def links(image=None, lora=None, loaded_as=1):
    from vllm import SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
    from vllm.v1.request import Request

    from terrace_kv.vllm.chain import Chain

    media = image and [MultiModalFeatureSpec(None, "image", image, PlaceholderRange(offset=20, length=20))]
    adapter = lora and LoRARequest("adapter", loaded_as, str(lora))
    request = Request("r", [7] * 64, SamplingParams(), None, mm_features=media, lora_request=adapter)
    chain = Chain(request, Namespace(), "", 16, "")
    chain.extend(64)
    return chain.links


def test_pages_part_at_an_image():
    plain, cat, dog = links(), links("c" * 64), links("d" * 64)
    assert cat == links("c" * 64) and plain[0] == cat[0] == dog[0] and len({*plain, *cat, *dog}) == 1 + 3 * 3
    assert links("request-1-image-0") == plain[:1]


def test_an_adapter_goes_by_its_weights(tmp_path):
    seen = set(links())
    for loaded_as, weights in [(1, b"old"), (1, b"not loaded"), (2, b"new"), (3, b"old")]:
        (tmp_path / "adapter_model.safetensors").write_bytes(weights)
        seen |= set(links(lora=tmp_path, loaded_as=loaded_as))
    assert len(seen) == 3 * 4


@pytest.mark.parametrize("kind", ["ChunkedLocalAttentionManager", "CircularBufferManager"])
def test_other_kinds_of_cache_are_refused(kind):
    from vllm.v1.core import single_type_kv_cache_manager as managers

    from terrace_kv.vllm.layout import Unsupported, lanes_of

    with pytest.raises(Unsupported, match=kind):
        lanes_of([object.__new__(getattr(managers, kind))], (0,), 256)
