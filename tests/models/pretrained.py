"""Checks that pretrained models generate the same text once accelerated. It downloads them."""

import sys

import torch
import transformers

import cuda_cookbook as cc

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
PROMPTS = ["The capital of France is", "A kernel is a function that a GPU runs, and it is"]


def texts(model, tokenizer):
    """From a padded batch, and from a prompt alone."""
    found = []
    for prompts in (PROMPTS, PROMPTS[:1]):
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        found += tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=24))
    return found


def main():
    differing = []
    for name in MODELS:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokenizer.pad_token = tokenizer.eos_token
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        before = texts(model, tokenizer)
        print(name, cc.accelerate(model), sep="\n")
        after = texts(model, tokenizer)
        print(*map(repr, after), sep="\n")
        if after != before:
            differing.append(f"{name} used to generate {before}")
    sys.exit("\n".join(differing) or 0)


if __name__ == "__main__":
    main()
