"""A Transformers model's loss: straight from its 16-bit logits, or without storing them at all."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from torch import Tensor, nn

from cuda_cookbook.models.parts.gates import is_plain_linear, will_be_plain
from cuda_cookbook.models.rebinding import can_rebind, globals_of, names_in, rebound
from cuda_cookbook.models.replacement import (
    Finding,
    Members,
    Replacement,
    if_overridden,
    is_from_transformers,
)
from cuda_cookbook.ops.cross_entropy.op import cross_entropy, fp32_cross_entropy
from cuda_cookbook.ops.linear_cross_entropy.op import linear_cross_entropy

# Their logits go from `lm_head` to the loss untouched, unless the configuration caps them.
_PLAIN_HEADS = frozenset(
    {"GPT2LMHeadModel"}
    | {f"{name}ForCausalLM" for name in ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3", "SmolLM3")}
    | {f"{name}ForCausalLM" for name in ("Gemma", "Gemma2", "Gemma3", "Olmo", "Olmo2")}
)


def _per_item(loss_of: Any, target: Tensor, items: Any, ignore_index: int) -> Any:
    """With gradient accumulation, Trainer counts the `items` of all its batches."""
    if items is None:
        return loss_of(target, ignore_index=ignore_index)
    total = loss_of(target, ignore_index=ignore_index, reduction="sum")
    return total / (items.to(total.device) if isinstance(items, Tensor) else items)


def _next_tokens(labels: Tensor, shift_labels: Tensor | None, ignore_index: int) -> Tensor:
    if shift_labels is not None:
        return shift_labels
    return nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)


def _loss(
    source: Tensor,
    target: Tensor,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    **others: Any,
) -> Any:
    def loss_of(target: Tensor, **options: Any) -> Tensor:
        return cross_entropy(source, target, **options)

    return _per_item(loss_of, target, num_items_in_batch, ignore_index)


def _masked_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    **others: Any,
) -> Any:
    def loss_of(target: Tensor, **options: Any) -> Tensor:
        return fp32_cross_entropy(logits.reshape(-1, vocab_size), target, **options).float()

    target = labels.reshape(-1).to(logits.device)
    return _per_item(loss_of, target, num_items_in_batch, ignore_index)


def _causal_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **others: Any,
) -> Any:
    target = _next_tokens(labels, shift_labels, ignore_index)
    return _masked_loss(logits, target, vocab_size, num_items_in_batch, ignore_index)


class _CrossEntropyLoss(nn.CrossEntropyLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


@cache
def _our_losses() -> tuple[tuple[Any, Any], ...]:
    """Pairs of Transformers' function and ours."""
    from transformers.loss import loss_utils as theirs

    classifiers = (theirs.ForSequenceClassificationLoss, theirs.ForTokenClassification)
    pairs = (
        (theirs.ForCausalLMLoss, _causal_loss),
        (theirs.ForMaskedLMLoss, _masked_loss),
        *((loss, rebound(loss, fixed_cross_entropy=_loss)) for loss in classifiers),
    )
    return tuple(pair for pair in pairs if is_from_transformers(pair[0]))


def _loss_function_of(module: Any) -> Any:
    """What the property gives, without its warning for a class of no known task."""
    from transformers.loss.loss_utils import LOSS_MAPPING

    default = LOSS_MAPPING.get(getattr(module, "loss_type", ""), LOSS_MAPPING["ForCausalLM"])
    return getattr(module, "_loss_function", default)


def find(module: nn.Module) -> Finding:
    forward, getter = type(module).forward, getattr(type(module), "loss_function", None)
    if isinstance(getter, property) and "loss_function" in names_in(forward):
        is_known = any(_loss_function_of(module) is theirs for theirs, _ in _our_losses())
        if is_known and is_from_transformers(getter.fget):
            return Replacement(_function_members, note="cc.cross_entropy")
        return "its loss function is not one of Transformers' cross-entropies"
    if globals_of(forward).get("CrossEntropyLoss") is nn.CrossEntropyLoss and can_rebind(forward):
        return Replacement(_class_members, note="cc.cross_entropy")
    return if_overridden(module, "loss_function", "CrossEntropyLoss")


def _function_members(base: Any) -> Members:
    getter, pairs = base.loss_function.fget, _our_losses()

    def loss_function(self: nn.Module) -> Any:
        chosen = getter(self)  # which may be set at any time
        for theirs, ours in pairs:
            if chosen is theirs:
                return ours
        return chosen

    return {"loss_function": property(loss_function, base.loss_function.fset)}


def _class_members(base: Any) -> Members:
    return {"forward": rebound(base.forward, CrossEntropyLoss=_CrossEntropyLoss)}


def find_logits(module: nn.Module) -> Finding:
    forward = type(module).forward
    if not (hasattr(module, "generate") and "lm_head" in dict(module.named_children())):
        return None
    if not is_from_transformers(forward) or forward.__qualname__.split(".")[0] not in _PLAIN_HEADS:
        return "its logits are not known to reach the loss untouched"
    if reason := _why_logits_stay(module, will_be_plain):
        return reason
    if dict(_our_losses()).get(_loss_function_of(module)) is not _causal_loss:
        return "its loss is not Transformers' own for causal models"
    return Replacement(_dropping_members, note="cc.linear_cross_entropy, in training")


def _why_logits_stay(model: Any, is_plain: Callable[[Any], bool] = is_plain_linear) -> str | None:
    if getattr(model.config, "final_logit_softcapping", None):
        return "it caps its logits"
    if not is_plain(model.lm_head):
        return "its head has a bias, an adapter, hooks or a quantised weight"
    if hasattr(model, "_loss_function"):
        return "it has been given a loss function"
    return None


class _Headless:
    """The model as its `forward` sees it, with the head moved into the loss."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def lm_head(self, hidden: Tensor) -> Tensor:
        return hidden

    def loss_function(
        self,
        logits: Tensor,
        labels: Tensor,
        vocab_size: int,
        num_items_in_batch: Any = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **others: Any,
    ) -> Any:
        def loss_of(target: Tensor, **options: Any) -> Tensor:
            weight = self._model.lm_head.weight
            return linear_cross_entropy(logits.flatten(0, -2), weight, target, **options)

        target = _next_tokens(labels, shift_labels, ignore_index).reshape(-1).to(logits.device)
        return _per_item(loss_of, target, num_items_in_batch, ignore_index)


def _dropping_members(base: Any) -> Members:
    theirs = base.forward

    @wraps(theirs)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.training or kwargs.get("labels") is None or _why_logits_stay(self):
            return theirs(self, *args, **kwargs)
        as_dict = kwargs.pop("return_dict", None)
        full = theirs(_Headless(self), *args, return_dict=True, **kwargs)
        out = type(full)(**{name: value for name, value in full.items() if name != "logits"})
        if self.config.return_dict if as_dict is None else as_dict:
            return out
        loss, *rest = out.to_tuple()
        return loss, None, *rest  # or the cache would take the logits' place

    return {"forward": forward}
