"""Runs every language model that Transformers can build tiny on our hook, and accelerated.

Fails if one differs from what it was or breaks, or if docs/start/huggingface.md lists the hook's
exceptions wrongly.
"""

import argparse
import logging
import multiprocessing
import re
import resource
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import Mock, patch

import torch
import transformers

import cuda_cookbook as cc

from . import tiny

PAGE = Path(__file__).parents[2] / "docs/start/huggingface.md"
SECONDS_EACH = 180
BYTES_EACH = 4 << 30

EQUAL, REFUSED, ON_SDPA, NO_SDPA = "equal", "refused", "left on SDPA", "no SDPA support"
UNBUILT, WRONG, BROKEN = "not buildable", "WRONG", "BROKEN"
LISTED = (REFUSED, ON_SDPA, NO_SDPA, UNBUILT)  # each has a row on the page


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


def logits(model, padding):
    tokens, real = tiny.batch(padding)
    inputs = {"input_ids": tokens, "attention_mask": real.long()}
    if model.config.is_encoder_decoder:
        inputs |= {"decoder_input_ids": tokens, "decoder_attention_mask": real.long()}
    return model(**inputs).logits[real]


def generated(model, padding, cache=None):
    tokens, real = tiny.batch(padding)
    steps = model.generate(
        input_ids=tokens,
        attention_mask=real.long(),
        generation_config=transformers.GenerationConfig(
            max_new_tokens=3,
            cache_implementation=cache,
            pad_token_id=0,
            decoder_start_token_id=1,
            output_logits=True,
            return_dict_in_generate=True,
        ),
    )
    return torch.stack(steps.logits)


def generated_statically(model, padding):
    return generated(model, padding, "static")


def trained(model, padding):
    """The loss and the gradients, with the keywords that Trainer adds."""
    tokens, real = tiny.batch(padding)
    labels = tokens.masked_fill(~real, -100)
    with torch.enable_grad():
        loss = model(
            input_ids=tokens, attention_mask=real.long(), labels=labels, num_items_in_batch=50
        ).loss
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    random = torch.Generator().manual_seed(2)
    # A gradient's size, and its part along a random direction, which a wrong sign would change.
    along = [(x * torch.randn(x.shape, generator=random)).mean() for x in gradients]
    return torch.stack([loss, *(gradient.norm() for gradient in gradients), *along])


def packed(model, padding):
    tokens = tiny.batch()[0]
    positions = torch.cat([torch.arange(length) for length in (9, 1, 14)]).expand_as(tokens)
    return model(input_ids=tokens, position_ids=positions, use_cache=False).logits


def bare(model, padding):
    return model(input_ids=tiny.batch()[0], use_cache=False).logits


USES = [
    (logits, None),
    (logits, "left"),
    (logits, "right"),
    (generated, "left"),
    (generated_statically, "left"),
    (trained, "right"),
    (packed, None),
    (bare, None),
]


def run(use, model, padding):
    torch.manual_seed(0)
    with torch.no_grad():
        return use(model, padding)


def has_cap(config):
    parts = (getattr(config, name, None) for name in config.sub_configs)
    capped = getattr(config, "attn_logit_softcapping", None)
    return bool(capped) or any(has_cap(part) for part in parts if part is not None)


def compare(family, kind, way=None):
    """The first outcome that is not EQUAL among a family's variations, or the last."""
    for fields in tiny.variations(family, kind):
        outcome = (way or on_the_hook)(family, kind, fields)
        if outcome.verdict != EQUAL:
            break
    return outcome


class UnbuiltError(Exception):
    pass


@cache
def reference(family, kind, implementation, **fields):
    """A model as Transformers has it, and its results in the uses that it supports."""
    try:
        model = tiny.tiny_model(family, kind, implementation, **fields)
    except Exception as error:
        raise UnbuiltError(summary(error)) from None
    expected = {}
    for use, padding in USES:
        try:
            expected[use, padding] = run(use, model, padding)
        except Exception as error:
            if use is logits:
                raise UnbuiltError(summary(error)) from None
    if not all(result.isfinite().all() for (use, _), result in expected.items() if use is logits):
        raise UnbuiltError("the logits are not finite")
    return model, expected


def difference(model, expected):
    for (use, padding), right in expected.items():
        ours = run(use, model, padding)
        if ours.dtype != right.dtype or not torch.allclose(ours, right, 1e-3, 1e-3, equal_nan=True):
            error = (ours - right).abs().max()
            return Outcome(WRONG, f"{use.__name__}, padding {padding}: off by {error:.3g}")
    return None


def accelerated(family, kind, fields):
    try:
        implementation = "sdpa" if tiny.model_class(family, kind)._supports_sdpa else "eager"
        model, expected = reference(family, kind, implementation, **fields)
    except Exception as error:
        return Outcome(UNBUILT, summary(error))
    try:
        changes = cc.accelerate(model)
        wrong = difference(model, expected)
        changes.undo()
    except Exception as error:
        return Outcome(BROKEN, summary(error))
    return wrong or Outcome(EQUAL, " ".join(sorted({part.kind for part in changes.changed})))


def on_the_hook(family, kind, fields):
    name = cc.register_transformers()
    try:
        if not tiny.model_class(family, kind)._supports_sdpa:
            return without_sdpa(tiny.model_class(family, kind), name)
        model, expected = reference(family, kind, "sdpa", **fields)
        if has_cap(model.config):  # which Transformers drops on SDPA
            _, expected = reference(family, kind, "eager", **fields)
    except Exception as error:
        return Outcome(UNBUILT, summary(error))

    try:
        model = tiny.tiny_model(family, kind, name, **fields)
        hook = Mock(wraps=transformers.AttentionInterface()[name])
        with patch.dict(transformers.AttentionInterface._global_mapping, {name: hook}):
            if wrong := difference(model, expected):
                return wrong
    except cc.CookbookError as error:
        return Outcome(REFUSED if "refuses" in str(error) else BROKEN, summary(error))
    except Exception as error:
        return Outcome(BROKEN, summary(error))
    uses = ", ".join(dict.fromkeys(use.__name__ for use, _ in expected))
    return Outcome(EQUAL if hook.called else ON_SDPA, uses)


def without_sdpa(model_class, name):
    try:
        with torch.device("meta"):
            model_class._from_config(model_class.config_class(), attn_implementation=name)
    except ValueError as error:
        if "does not support an attention implementation" in str(error):
            return Outcome(NO_SDPA)
        raise
    return Outcome(BROKEN, "it has no SDPA support, and yet it loads")


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def guarded(family, kind):
    """Both comparisons in a process of its own, with a limit on its time and memory."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + BYTES_EACH,) * 2)
        sender.send((compare(family, kind), compare(family, kind, accelerated)))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        if receiver.poll(SECONDS_EACH):
            return receiver.recv()
        return (Outcome(BROKEN, f"over {SECONDS_EACH} s"),) * 2
    except EOFError:
        return (Outcome(BROKEN, "the process died"),) * 2
    finally:
        process.kill()
        process.join()


def documented(family):
    """The verdict that the page gives a family."""
    for verdict in LISTED:
        row = re.search(rf"^\| {verdict} \|.*\|(.*)\|$", PAGE.read_text(), re.MULTILINE)
        if row and f"`{family}`" in row[1]:
            return verdict
    return EQUAL


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="such as llama; all by default")
    asked = set(parser.parse_args().families)
    models = [(family, kind) for kind in tiny.KINDS for family in tiny.families(kind)]
    if unknown := asked - {family for family, _ in models}:
        parser.error(f"Transformers has no language model named {', '.join(sorted(unknown))}")

    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)  # threads do not survive a fork
    for way in (on_the_hook, accelerated):  # imports what every child would
        compare("llama", "causal", way)
    counts, surprises = Counter(), []
    for family, kind in models:
        if asked and family not in asked:
            continue
        outcome, sped_up = guarded(family, kind)
        print(f"{kind:8}{family:28}{outcome.verdict:16}{outcome.detail}", flush=True)
        print(f"{'':8}{'  accelerated':28}{sped_up.verdict:16}{sped_up.detail}", flush=True)
        counts.update([outcome.verdict, f"{sped_up.verdict} when accelerated"])
        if sped_up.verdict not in (EQUAL, UNBUILT):
            surprises.append(f"{family} ({kind}): {sped_up.verdict} when accelerated")
        if outcome.verdict != documented(family):
            surprises.append(f"{family} ({kind}): {outcome.verdict}, not {documented(family)}")
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    sys.exit("\n".join([f"Not as {PAGE.name} says:", *surprises]) if surprises else 0)


if __name__ == "__main__":
    main()
