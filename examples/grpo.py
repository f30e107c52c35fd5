"""Trains a chat model by GRPO to answer sums rightly and briefly. kerf samples, and PyTorch takes the gradients."""

import argparse
import random
import re
import time
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import kerf

CLIP = 0.2


def question(a: int, b: int) -> list[kerf.Message]:
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"What is {a} plus {b}?"}]


def reward(reply: kerf.Reply, answer: int, max_tokens: int) -> float:
    """1 if the last number is right, and up to 1 more for brevity."""
    is_right = re.findall(r"\d+", reply.text)[-1:] == [str(answer)]
    return is_right + 1 - len(reply.tokens) / max_tokens


def learn(policy: Any, group: list[kerf.Reply], advantages: list[float], token_count: int) -> float:
    """Adds the gradient of one prompt's replies. Returns how far PyTorch's log-probabilities are from kerf's."""
    length = max(len(reply.tokens) for reply in group)
    ids = torch.tensor([reply.prompt_tokens + reply.tokens + [0] * (length - len(reply.tokens)) for reply in group])
    is_token = torch.tensor([[at < len(reply.tokens) for at in range(length)] for reply in group])
    logits = policy(ids[:, :-1], logits_to_keep=length, use_cache=False).logits
    logprobs = logits.log_softmax(-1).gather(-1, ids[:, -length:, None])[..., 0][is_token]
    sampled = torch.from_numpy(np.concatenate([np.asarray(reply.logprobs) for reply in group]))
    advantage = torch.tensor(advantages)[:, None].expand(-1, length)[is_token]
    ratio = (logprobs - sampled).exp()
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    (-objective.sum() / token_count).backward()
    return float((logprobs.detach() - sampled).abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--prompts", type=int, default=3, help="in a step")
    parser.add_argument("--group", type=int, default=8, help="replies to each prompt")
    parser.add_argument("--max-tokens", type=int, default=16)
    parser.add_argument("--rate", type=float, default=1e-5, help="of learning")
    args = parser.parse_args()

    policy = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    policy.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.Adam([p for p in policy.parameters() if p.requires_grad], lr=args.rate, fused=True)
    numbers = random.Random(0)
    # In bf16, most of a small step would be rounded away.
    with kerf.Model(args.model, quant="f32", kv_cache_dtype="f32", context=128) as sampler:
        for step in range(args.steps):
            start = time.perf_counter()
            sums = [(numbers.randint(1, 9), numbers.randint(1, 9)) for _ in range(args.prompts)]
            settings: kerf.Settings = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1, "seed": step}
            settings |= {"max_tokens": args.max_tokens, "logprobs": True}
            replies = sampler.batch([question(a, b) for a, b in sums], n=args.group, **settings)
            token_count = sum(len(reply.tokens) for reply in replies)

            total, gap = 0.0, 0.0
            for i, (a, b) in enumerate(sums):
                group = replies[i * args.group : (i + 1) * args.group]
                rewards = np.array([reward(reply, a + b, args.max_tokens) for reply in group])
                advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
                gap = max(gap, learn(policy, group, advantages.tolist(), token_count))
                total += rewards.mean()
            torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            sampler.update_weights(policy.state_dict())
            print(
                f"step {step + 1:2}  reward {total / args.prompts:.3f}  log-probability gap {gap:.1e}  "
                f"model_digest {sampler.model_digest[:8]}  {time.perf_counter() - start:4.1f} s  {replies[0].text!r}",
                flush=True,
            )


if __name__ == "__main__":
    main()
