"""Llama in float64 NumPy, one position and one head at a time. It shares no code with the trainer."""

import numpy as np


def logits(model, weights, tokens):
    w = {name: np.asarray(array, np.float64) for name, array in weights.items()}
    size, half = model.head_size, model.head_size // 2

    def norm(x, scale):
        return x / np.sqrt(np.mean(x**2) + model.norm_epsilon) * scale

    def rotated(x, position):
        turns = np.exp(1j * position / model.rope_theta ** (np.arange(half) / half))
        pairs = (x[:, :half] + 1j * x[:, half:]) * turns
        return np.hstack([pairs.real, pairs.imag])

    keys, values, rows = [[] for _ in range(model.layers)], [[] for _ in range(model.layers)], []
    for position, token in enumerate(tokens):
        x = w["embedding"][token]
        for layer in range(model.layers):
            h = norm(x, w["attention_norm"][layer])
            queries = rotated((h @ w["query"][layer]).reshape(-1, size), position)
            keys[layer].append(rotated((h @ w["key"][layer]).reshape(-1, size), position))
            values[layer].append((h @ w["value"][layer]).reshape(-1, size))
            context = []
            for head, query in enumerate(queries):
                shared = head // (model.heads // model.kv_heads)
                scores = np.exp(np.array(keys[layer])[:, shared] @ query / np.sqrt(size))
                context.extend(scores @ np.array(values[layer])[:, shared] / scores.sum())
            x = x + np.array(context) @ w["out"][layer]
            h = norm(x, w["mlp_norm"][layer])
            gate = h @ w["gate"][layer]
            x = x + (gate / (1 + np.exp(-gate)) * (h @ w["up"][layer])) @ w["down"][layer]
        rows.append(norm(x, w["final_norm"]) @ w["head"])
    return np.array(rows)


def loss(model, weights, batch):
    losses = []
    for tokens in batch:
        rows = logits(model, weights, tokens[:-1])
        losses.extend(np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(len(rows)), tokens[1:]])
    return np.mean(losses)
