"""Makes a row of a user's own Transformers model. None of that model's own code is run."""

import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.files.json_file import read_json
from cuda_cookbook.core.paths import with_home
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.machine import host_bytes
from cuda_cookbook.models.recipe.rows import Row, Task

log = logging.getLogger(__name__)

# By whether it runs on a GPU.
DEFAULT_BATCH = {True: 4, False: 1}
DEFAULT_IMAGES = {True: 64, False: 1}
DEFAULT_LENGTH = {True: 1024, False: 32}

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_DRAWS_NUMBERS = re.compile("drop|jitter")
_SIZES = ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")
# For a parameter and its gradient. A GPU holds them in bf16 in each of four processes, which are
# timed together; a CPU in fp32, and in fp64 for the reference.
_PARAMETER_BYTES = {True: 16, False: 24}
# For one of the reference's logits. The loss and its gradient need two more of that size.
_LOGIT_BYTES = {True: 4, False: 8}


@dataclass(frozen=True)
class OwnModel:
    source: str  # a name on the Hub, or a folder
    batch: int | None = None
    length: int | None = None
    forward_only: bool = False


def own_row(own: OwnModel, device: str, timeout_s: float) -> Row:
    for flag, size in (("--batch", own.batch), ("--length", own.length)):
        if size is not None and not 1 <= size <= 1 << 20:
            raise CookbookError(f"{flag} must be from 1 to {1 << 20:,}, not {size}")
    folder = Path(os.path.realpath(with_home(Path(own.source))))
    if own.source and folder.is_dir():
        config = folder / "config.json"
        if not config.is_file():
            raise CookbookError(f"{own.source} holds no config.json; `save_pretrained` writes one")
        if not isinstance(read_json(config), dict):
            raise CookbookError(f"{config} is not a model's configuration")
        has_weights = any(any(folder.glob(pattern)) for pattern in _WEIGHTS)
        name, own = folder.name, replace(own, source=str(folder))
    elif folder.is_file():
        raise CookbookError(f"--model takes the folder that holds {own.source}, not the file")
    elif _HUB_NAME.fullmatch(own.source):
        name, has_weights = own.source, True
        log.info("%s is no folder, so it is downloaded from the Hub unless it is cached", name)
    else:
        raise CookbookError(f"--model {own.source!r} is neither a folder nor a name on the Hub")
    try:
        return workers.run(_describe, own, name, has_weights, device, timeout_s=timeout_s)
    except workers.WorkerFailed as failure:
        raise CookbookError(f"{name} cannot be read: Transformers {failure}") from None


def _describe(own: OwnModel, name: str, has_weights: bool, device: str) -> Row:
    """In a worker, which builds the model with no storage."""
    import torch
    import transformers

    from cuda_cookbook.models.recipe.workload import build_model, saved_config

    transformers.logging.set_verbosity_error()
    on_gpu = device != "cpu"
    try:
        config = saved_config(own.source)
        task = _task_of(config, name)
        row = Row(name, name, config.model_type, task, 1, 0, source=own.source)
        model = build_model(row, 0, torch.device("meta"))
    except CookbookError:
        raise
    except Exception as error:  # a configuration can be wrong in any way
        raise CookbookError(f"{name} cannot be loaded: {_cause(error, own.source)}") from None
    if getattr(config, "quantization_config", None):
        raise CookbookError(f"{name} is quantised, and a step here is in bf16 with gradients")
    parameters = sum(parameter.numel() for parameter in model.parameters())
    text = config.get_text_config()
    drops = any(isinstance(part, torch.nn.Dropout) and part.p for part in model.modules()) or any(
        isinstance(value, float) and value > 0 and _DRAWS_NUMBERS.search(key)
        for key, value in text.to_dict().items()
    )
    sizes = {key: value for key in _SIZES if isinstance(value := getattr(text, key, None), int)}
    row = replace(
        row,
        title=_title(name, type(model).__name__, config.architectures, has_weights),
        batch=own.batch or (DEFAULT_IMAGES if task == "images" else DEFAULT_BATCH)[on_gpu],
        length=_length(own, task, text, on_gpu),
        config=sizes | {"parameters": parameters},
        forward_only=own.forward_only,
        dropout=drops and not own.forward_only,
        pretrained=has_weights,
    )
    total_bytes = torch.cuda.get_device_properties(device).total_memory if on_gpu else host_bytes()
    _require_room(row, parameters, sizes.get("vocab_size", 0), total_bytes, on_gpu)
    return row


def _title(name: str, timed_as: str, saved_as: list[str] | None, has_weights: bool) -> str:
    """A checkpoint with another head, such as a classifier's, gets its family's usual one."""
    title = f"{name}, as {timed_as}" if saved_as and timed_as not in saved_as else name
    return title if has_weights else f"{title}, random weights"


def _cause(error: Exception, source: str) -> str:
    text = " ".join(str(error).strip().partition("\n\n")[0].split())
    if text.startswith("Unrecognized model in"):
        return "its config.json has no model_type"
    if "scaled_dot_product_attention yet" in text:
        return "Transformers does not run it on SDPA, which is the baseline"
    if "trust_remote_code" in str(error):
        return "it needs code of its own, which is never run here"
    if isinstance(error, OSError) and not Path(source).is_dir():
        return f"there is no such folder, and the Hub did not give it. {text}"
    return text if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {text}"


def _task_of(config: Any, name: str) -> Task:
    import transformers

    tables: dict[Task, Any] = {
        "seq2seq": transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        "masked": transformers.MODEL_FOR_MASKED_LM_MAPPING,
        "causal": transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        "images": transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING,
    }
    tasks = [task for task, table in tables.items() if type(config) in table]
    if not tasks:
        raise CookbookError(
            f"{name} is a {config.model_type}; this times language models and image classifiers"
        )
    saved_as = config.architectures or ()
    named = [
        task for task in tasks if getattr(tables[task][type(config)], "__name__", 0) in saved_as
    ]
    return (named or tasks)[0]


def _length(own: OwnModel, task: Task, config: Any, on_gpu: bool) -> int:
    if task == "images":
        if own.length:
            raise CookbookError("--length counts tokens, and this model takes images")
        return 0
    if own.length == 1 and not own.forward_only:
        raise CookbookError("--length 1 leaves no token to predict")
    most = getattr(config, "max_position_embeddings", None)
    if not isinstance(most, int) or most < 1:
        return own.length or DEFAULT_LENGTH[on_gpu]
    if own.length and own.length > most:
        raise CookbookError(f"--length {own.length} is past this model's {most} positions")
    # A power of two, since RoBERTa's 514 positions take only 512 tokens.
    return own.length or min(DEFAULT_LENGTH[on_gpu], 1 << most.bit_length() - 1)


def _require_room(
    row: Row, parameters: int, vocabulary: int, total_bytes: int, on_gpu: bool
) -> None:
    """Lower bounds. A host that runs out of memory stalls, and may kill another program."""
    has = f"{'the GPU' if on_gpu else 'this machine'} has {total_bytes / 1e9:,.0f}"
    if (needed := parameters * _PARAMETER_BYTES[on_gpu]) > total_bytes:
        raise UnavailableError(
            f"{row.name} needs about {needed / 1e9:,.0f} GB for the stacks' weights and gradients, "
            f"and {has}. Time a few of its layers: give --model a folder with only its "
            "config.json, and lower num_hidden_layers there"
        )
    logits = row.batch * row.length * vocabulary * (1 if row.forward_only else 3)
    if (needed := logits * _LOGIT_BYTES[on_gpu]) > total_bytes:
        raise UnavailableError(
            f"checking {row.shape} tokens needs {needed / 1e9:,.0f} GB for the logits alone, and "
            f"{has}. Lower --batch or --length"
        )
