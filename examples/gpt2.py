"""GPT-2 on SDPA and on cc.attention: where the time goes, and what changes end to end."""

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile
from transformers import GPT2Config, GPT2LMHeadModel

import cuda_cookbook as cc

PRETRAINED = "openai-community/gpt2"
WARMUPS = 3
KERNELS_SHOWN = 8
ATTENTION_KERNEL_MARKS = ("cookbook", "sdpa", "flash", "fmha", "cudnn")


def load_model(random_weights: bool) -> GPT2LMHeadModel:
    if not random_weights:
        try:
            return GPT2LMHeadModel.from_pretrained(PRETRAINED)
        except OSError:
            print(f"{PRETRAINED} cannot be downloaded; using random weights.", file=sys.stderr)
    return GPT2LMHeadModel(GPT2Config())


def forward_pass(model: GPT2LMHeadModel, tokens: torch.Tensor) -> None:
    with torch.no_grad():
        model.eval()(tokens, use_cache=False)


def training_step(
    model: GPT2LMHeadModel, tokens: torch.Tensor, optimiser: torch.optim.Optimizer
) -> None:
    model.train()(tokens, labels=tokens, use_cache=False).loss.backward()
    optimiser.step()
    optimiser.zero_grad()


def wall_ms(work: Callable[[], None]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000


def kernel_us(work: Callable[[], None]) -> Counter[str]:
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        wall_ms(work)
    totals: Counter[str] = Counter()
    for event in profiler.events():
        if event.device_type == DeviceType.CUDA and not event.is_user_annotation:
            totals[event.name] += event.device_time
    return totals


def print_kernels(totals: Counter[str]) -> None:
    """The costliest kernels, and attention's wherever they rank."""
    attention = [name for name in totals if any(mark in name for mark in ATTENTION_KERNEL_MARKS)]
    for rank, (name, us) in enumerate(totals.most_common()):
        if rank < KERNELS_SHOWN or name in attention:
            mark = "*" if name in attention else " "
            print(f"  {us / 1000:8.2f} ms {us / totals.total():6.1%} {mark} {name[:90]}")
    attention_ms = sum(totals[name] for name in attention) / 1000
    print(f"  attention (*): {attention_ms:.2f} ms of {totals.total() / 1000:.2f} ms in kernels")


def compare(title: str, model: GPT2LMHeadModel, work: Callable[[], None], rounds: int) -> None:
    samples_ms: dict[str, list[float]] = {"sdpa": [], cc.register_transformers(): []}
    # In turns, so that a drifting clock treats both alike.
    for _ in range(WARMUPS + rounds):
        for name, samples in samples_ms.items():
            model.set_attn_implementation(name)
            samples.append(wall_ms(work))
    for name in samples_ms:
        model.set_attn_implementation(name)
        print(f"\n{title}, {name}")
        print_kernels(kernel_us(work))
    theirs, ours = (statistics.median(samples[WARMUPS:]) for samples in samples_ms.values())
    print(f"\n{title}, end to end: {theirs:.2f} ms -> {ours:.2f} ms ({theirs / ours:.3f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--length", type=int, default=1024, help="tokens; at most 1024")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    options = parser.parse_args()
    if min(options.batch, options.length, options.rounds) < 1 or options.length > 1024:
        parser.error("sizes start at 1, and GPT-2 takes at most 1024 tokens")
    if not torch.cuda.is_available():
        sys.exit("This example needs a CUDA GPU.")

    torch.manual_seed(0)
    model = load_model(options.random_weights).to("cuda", torch.bfloat16)
    tokens = torch.randint(model.config.vocab_size, (options.batch, options.length), device="cuda")
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    print(f"{torch.cuda.get_device_name()}, {options.batch} x {options.length} tokens, bf16")
    try:
        with cc.strict():  # so that PyTorch's time is never reported as ours
            compare("forward pass", model, partial(forward_pass, model, tokens), options.rounds)
            step = partial(training_step, model, tokens, optimiser)
            compare("training step", model, step, options.rounds)
    except cc.CookbookError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
