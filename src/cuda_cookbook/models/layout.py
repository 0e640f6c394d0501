"""What a Transformers mask hides, said in lengths: padding, a window, packed documents."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from cuda_cookbook.ops.flash_attention.arguments import NO_LIMIT, power_of_two

Request = dict[str, Any]  # the keywords of Transformers' `sdpa_mask`

_FEW_QUERIES = 16  # their mask is small, and with it they may reach the decoding kernel
_KNOWN_RULES = {
    "causal_mask_function",
    "bidirectional_mask_function",
    "sliding_window_overlay",
    "sliding_window_bidirectional_overlay",
    "packed_sequence_mask_function",
}


@dataclass(frozen=True)
class Layout:
    """The last query lies on the last key. Each sees `left` keys before its own, `right` after."""

    left: int = NO_LIMIT
    right: int = NO_LIMIT
    keys: Tensor | None = None  # [batch, 1, 1, keys], false at padding
    offsets: Tensor | None = None  # where each document starts, with the rows laid end to end
    longest: int = 0  # at least the longest document; 0 if that is not known

    @property
    def is_padding(self) -> bool:
        """Whether it hides only padding and, if causal, the future."""
        return self.left == NO_LIMIT and self.right <= 0 and self.offsets is None


def layout_for(request: Request) -> Layout | None:
    """None where only the mask itself will do, or where that has just a few rows."""
    from transformers.utils.import_utils import is_tracing

    padding, queries = request.get("attention_mask"), request.get("q_length")
    if queries is None or (band := _band(request)) is None:
        return None
    batch, keys = request["batch_size"], request["kv_length"]
    past, first_key = request.get("q_offset", 0), request.get("kv_offset", 0)
    if band != Layout():
        if isinstance(past, Tensor) or isinstance(first_key, Tensor):  # they are on the GPU
            return None
        is_decoding = queries == 1 or (queries != keys and queries <= _FEW_QUERIES)
        if is_decoding or past + queries != first_key + keys:
            return None
    can_read = not is_tracing(padding)
    if padding is not None:
        if isinstance(first_key, Tensor) or padding.shape != (batch, first_key + keys):
            return None
        padding = padding[:, None, None, first_key:].bool()
        return band if can_read and padding.all() else replace(band, keys=padding)
    if band.right != 0 or request.get("allow_is_causal_skip", True) or _is_one_rule(request):
        return band
    # The kernels' scratch memory follows the number of documents, which a graph does not know.
    return _with_documents(band, request) if can_read and queries == keys else None


def _is_one_rule(request: Request) -> bool:
    return bool(request["mask_function"].__name__ != "and_mask")


def _band(request: Request) -> Layout | None:
    from transformers.masking_utils import bidirectional_mask_function, causal_mask_function

    rule, window = request.get("mask_function"), request.get("local_size")
    if rule is causal_mask_function:
        return Layout(right=0)
    if rule is bidirectional_mask_function:
        return Layout()
    # A model's own rules come with `use_vmap`, and chunks look like a window from outside.
    if request.get("use_vmap", True) or getattr(rule, "__name__", None) != "and_mask":
        return None
    if getattr(request.get("config"), "attention_chunk_size", None):
        return None
    if not is_compiling() and not _is_known(rule):  # Dynamo cannot look into a closure
        return None
    if "allow_is_bidirectional_skip" in request:
        return Layout(window, window) if window else None
    if window is None:
        return Layout(right=0)
    if window < 2:  # no query sees its neighbour, so documents could not be told apart
        return None
    return Layout(window - 1 if window < request["kv_length"] else NO_LIMIT, 0)


def _is_known(rule: Any) -> bool:
    if getattr(rule, "__module__", None) != "transformers.masking_utils":
        return False
    maker = rule.__qualname__.partition(".")[0]
    if maker == "and_masks":
        return all(map(_is_known, rule.__closure__[0].cell_contents))
    return maker in _KNOWN_RULES


def _with_documents(band: Layout, request: Request) -> Layout:
    """A document starts at each token that does not see the one before it."""
    batch, length, device = request["batch_size"], request["q_length"], request["device"]
    rows, tokens = torch.arange(batch, device=device)[:, None], torch.arange(length, device=device)
    continues = request["mask_function"](rows, 0, tokens[1:], tokens[:-1]).expand(batch, -1).cpu()
    if continues.all():
        return band
    starts = torch.nn.functional.pad(~continues, (1, 0), value=True).flatten()
    offsets = torch.nn.functional.pad(starts, (0, 1), value=True).nonzero().flatten().int()
    longest = power_of_two(int(offsets.diff().max()))
    return replace(band, offsets=offsets.to(device, non_blocking=True), longest=longest)
