"""Qwen3.5's kernels in plain PyTorch, under the names and arguments of SGLang's CPU kernels, which PyPI's build lacks.

They only compute. SGLang still chooses which slots they read and write, and where it takes snapshots.
"""

import itertools

import torch
from torch.nn import functional

CHUNK_TOKENS = 64


def _sequences(starts):
    return itertools.starmap(slice, itertools.pairwise(starts.tolist()))


def _convolve(inputs, state, weight, bias):
    """Inputs are by channel and token. The state holds the inputs before them, and is updated."""
    history = torch.cat([state.to(inputs.dtype), inputs], dim=1)
    state.copy_(history[:, -state.shape[1] :])
    return functional.silu(functional.conv1d(history, weight.view(len(weight), 1, -1), bias, groups=len(weight)))


def causal_conv1d_fn_cpu(inputs, weight, bias, *, conv_states, has_initial_state, cache_indices, query_start_loc, **_options):
    conv_states[cache_indices[~has_initial_state]] = 0
    sequences = zip(_sequences(query_start_loc), cache_indices.tolist(), strict=True)
    outputs = [_convolve(inputs[:, tokens], conv_states[slot], weight, bias) for tokens, slot in sequences]
    return torch.cat(outputs, dim=1).T.contiguous().T


def causal_conv1d_update_cpu(inputs, conv_states, weight, bias, _activation, conv_state_indices):
    rows = zip(inputs, conv_state_indices.tolist(), strict=True)
    return torch.stack([_convolve(row[:, None], conv_states[slot], weight, bias)[:, 0] for row, slot in rows])


def fused_gdn_gating_cpu(a_log, a, b, dt_bias):
    return (-a_log.exp() * functional.softplus(a + dt_bias))[None], b.sigmoid()[None]


def chunk_gated_delta_rule_cpu(*, q, k, v, g, beta, initial_state, initial_state_indices, cu_seqlens, **_options):
    """Like SGLang's GPU kernel and unlike its CPU one, it also returns the state before each chunk, for snapshots."""
    q, k = (functional.normalize(x[0], dim=-1).repeat_interleave(v.shape[2] // x.shape[2], dim=1) for x in (q, k))
    output, snapshots = torch.empty_like(v), []
    for tokens, slot in zip(_sequences(cu_seqlens), initial_state_indices.tolist(), strict=True):
        state = initial_state[slot]
        for t in range(tokens.start, tokens.stop):
            if (t - tokens.start) % CHUNK_TOKENS == 0:
                snapshots.append(state.clone())
            state *= g[0, t].exp()[:, None, None]
            error = v[0, t, :, :, None] - state @ k[t, :, :, None]
            state += beta[0, t, :, None, None] * error * k[t, :, None, :]
            output[0, t] = (state @ q[t, :, :, None])[..., 0] * q.shape[-1] ** -0.5
    return output, None, torch.stack(snapshots)[None]


def fused_sigmoid_gating_delta_rule_update_cpu(*, A_log, dt_bias, a, b, initial_state_source, **arguments):
    g, beta = fused_gdn_gating_cpu(A_log, a, b, dt_bias)
    return chunk_gated_delta_rule_cpu(g=g, beta=beta, initial_state=initial_state_source, **arguments)[0]


def fused_qkvzba_split_reshape_cat_contiguous_cpu(qkvz, ba, _key_heads, value_heads, _key_size, value_size):
    width = value_heads * value_size
    return qkvz[:, :-width].contiguous(), qkvz[:, -width:].reshape(-1, value_heads, value_size), *ba.chunk(2, dim=1)


def fused_qk_gemma_rmsnorm_with_gate_cpu(q_and_gate, k, q_weight, k_weight, epsilon, head_size, heads):
    q, gate = q_and_gate.reshape(-1, heads, 2 * head_size).chunk(2, dim=-1)
    q = functional.rms_norm(q, [head_size], 1 + q_weight, epsilon)
    k = functional.rms_norm(k.reshape(-1, head_size), [head_size], 1 + k_weight, epsilon)
    return q.contiguous(), k, gate.contiguous()


def fused_sigmoid_mul_cpu(x, gate):
    x *= gate.sigmoid()


def gated_norm(norm, x, gate):
    return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.eps) * functional.silu(gate)


def track_mamba_states_all_layers(conv_pool, ssm_pool, slots, mask, snapshot_slots, rows, **_options):
    """Takes a decode step's snapshots."""
    due = mask[:rows]
    for pool in (conv_pool, ssm_pool):
        pool[:, snapshot_slots[:rows][due]] = pool[:, slots[:rows][due]]
