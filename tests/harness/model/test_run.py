"""The real parent and runners, with each worker in this process so that it imports nothing anew."""

import json
import os
import sys
from dataclasses import replace

import pytest
import torch

from cuda_cookbook.cli import bench_model
from cuda_cookbook.cli.main import run
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.model import jobs, own_model, prepare
from cuda_cookbook.harness.model.request import request_models
from cuda_cookbook.harness.model.run import bench_models
from cuda_cookbook.harness.model.runner import Runner
from cuda_cookbook.harness.workers.local import LocalWorker
from cuda_cookbook.results.receipts.status import check_receipt
from cuda_cookbook.results.receipts.store import read_receipts

transformers = pytest.importorskip("transformers")

BENCH = ["bench", "model", "--device", "cpu"]
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 64}
LLAMA = {"model_type": "llama", "num_hidden_layers": 1, "max_position_embeddings": 64, **TINY}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(
        "model: {warmups: 0, steps: 1, rounds: 3, ablation_rounds: 3}"
    )
    monkeypatch.setattr(prepare, "Worker", LocalWorker)
    monkeypatch.setattr(bench_model, "start_model_server", lambda: None)
    monkeypatch.setattr(own_model.workers, "run", lambda f, *rest, timeout_s: f(*rest))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    threads, verbosity = torch.get_num_threads(), transformers.logging.get_verbosity()
    yield tmp_path
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity(verbosity)


def quick(*rows):
    return request_models(load_params(), only=rows, device="cpu", quick=True)


def test_a_row_is_checked_timed_and_ablated_and_says_that_no_kernel_ran(folder, capsys):
    assert run([*BENCH, "--only", "llama-packed", "--out", "out.json"]) == 0
    text = capsys.readouterr().out
    assert "no kernel of ours ran" in text
    assert "not supported" in text
    assert "FAILED" not in text
    (receipt,) = read_receipts(folder / "out.json")
    ours = receipt.stack("ours")
    assert ours.agreement.passed
    assert ours.agreement.loss == pytest.approx(receipt.reference_loss, rel=1e-5)
    assert len(ours.time.samples_ms) == 3
    assert receipt.lead() == ours.speedup("sdpa")
    kinds = [step.kind for step in receipt.ablation]
    assert kinds[:3] == ["sdpa", "attention", "masks"]
    assert {"norm", "rotation", "gate", "loss"} <= {*kinds}
    params = load_params()
    assert check_receipt(receipt, params).state == "fresh"
    assert check_receipt(receipt, params.model_copy(update={"seed": 1})).changed == ("settings",)


def test_every_row_agrees_on_its_stand_in():
    result = bench_models(quick("qwen2", "mistral", "gemma3", "bert", "vit"))
    assert result.verdict == "passed"
    has_gradients = [r.stack("ours").agreement.gradient_error is not None for r in result.receipts]
    assert has_gradients == [True, False, True, True, True]


def test_a_stack_that_computes_something_else_gets_no_speed_up(monkeypatch):
    add = Runner.add

    def add_and_forget_the_padding(runner, stack):
        added, assembled = add(runner, stack), runner._stacks[stack]
        if stack.ours:
            batch = assembled.batch | {"attention_mask": None}
            runner._stacks[stack] = replace(assembled, batch=batch)
        return added

    monkeypatch.setattr(Runner, "add", add_and_forget_the_padding)
    result = bench_models(quick("bert"))
    ours = result.receipts[0].stack("ours")
    assert (result.verdict, ours.agreement.passed, ours.speedups) == ("failed", False, ())
    assert result.receipts[0].lead() is None


@pytest.mark.parametrize("dies_in", ["check", "take_turn"])
def test_a_stack_that_kills_its_process_loses_no_other(monkeypatch, dies_in):
    real = getattr(Runner, dies_in)

    def dying(runner, stack, *rest):
        if stack.ours and runner._row.name == "llama":
            sys.exit(3)
        return real(runner, stack, *rest)

    monkeypatch.setattr(Runner, dies_in, dying)
    result = bench_models(quick("llama", "vit"))
    llama, vit = result.receipts
    assert (result.verdict, llama.stack("ours").state) == ("failed", "failed")
    assert len(llama.stack("sdpa").time.samples_ms) == 3
    assert vit.lead()


@pytest.mark.parametrize(
    ("method", "times", "verdict"),
    [("reference", 2, "passed"), ("take_turn", 1, "passed"), ("check", 99, "skipped")],
)
def test_a_step_that_finds_no_memory_is_taken_again_with_more_room(
    monkeypatch, method, times, verdict
):
    real, refusals = getattr(Runner, method), [MemoryError()] * times

    def crowded(*arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    monkeypatch.setattr(Runner, method, crowded)
    monkeypatch.setattr("gc.collect", lambda: 0)  # slow, with all that the tests have imported
    assert bench_models(quick("vit")).verdict == verdict
    assert len(refusals) < times


def test_a_peer_that_does_not_load_is_not_supported(monkeypatch):
    monkeypatch.setitem(sys.modules, "liger_kernel.transformers", None)
    monkeypatch.setattr(jobs, "_cannot_run", lambda stack, *_: "left out" if stack.fa4 else None)
    result = bench_models(quick("llama"))
    liger = result.receipts[0].stack("liger")
    assert (result.verdict, liger.state) == ("passed", "not supported")
    assert "does not load" in liger.reason


def test_a_saved_model_is_timed_with_its_own_weights_and_its_folder_stays_private(folder, capsys):
    config = transformers.AutoConfig.for_model(**LLAMA)
    model = transformers.AutoModelForCausalLM.from_config(config)
    torch.nn.init.zeros_(model.lm_head.weight)  # so the loss is that of a uniform guess
    model.save_pretrained(folder / "mon modèle")
    edited = folder / "mon modèle/config.json"
    edited.write_text(edited.read_text(), encoding="utf-16", newline="\r\n")
    (folder / "mon modèle/generation_config.json").unlink()
    flags = ["--batch", "2", "--length", "8", "--quick", "--json"]
    assert run([*BENCH, "--model", str(folder / "mon modèle"), *flags]) == 0
    text = capsys.readouterr().out
    receipt = json.loads(text)
    assert (receipt["title"], receipt["shape"]) == ("mon modèle", "2 × 8")
    assert receipt["reference_loss"] == pytest.approx(torch.tensor(64.0).log().item())
    assert folder.name not in text


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        (None, [], "holds no config.json"),
        ('{"model_type": "lla', [], "truncated"),
        ({"hidden_size": 8}, [], "no model_type"),
        ({"model_type": "unheard-of"}, [], "unheard-of"),
        ({"model_type": "x", "auto_map": {"AutoConfig": "own.Config"}}, [], "code of its own"),
        (LLAMA | {"hidden_size": "wide"}, [], "hidden_size"),
        ({"model_type": "wav2vec2"}, [], "language models and image classifiers"),
        (LLAMA, ["--length", "65"], "64 positions"),
        (LLAMA, ["--batch", "0"], "--batch"),
        (LLAMA, ["--only", "llama"], "--only"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(folder, capsys, config, flags, cause):
    (folder / "mine").mkdir()
    (folder / "mine/own.py").write_text("open('ran', 'w')")
    if config:
        text = config if isinstance(config, str) else json.dumps(config)
        (folder / "mine/config.json").write_text(text)
    assert run([*BENCH, "--model", "mine", *flags]) == 1
    assert cause in capsys.readouterr().err
    assert not (folder / "ran").exists()


def test_a_model_that_transformers_cannot_run_is_not_said_to_be_timed(folder, capsys):
    (folder / "config.json").write_text(json.dumps(LLAMA))
    (folder / "model.safetensors").write_text("what a clone without Git LFS holds")
    assert run([*BENCH, "--model", ".", "--quick"]) == 1
    text = capsys.readouterr().out
    assert "look first at the model's files" in text
    assert "Timed" not in text


@pytest.mark.parametrize(
    ("changes", "flags", "remedy"),
    [
        ({"intermediate_size": 1 << 36}, [], "lower num_hidden_layers"),
        ({"vocab_size": 1 << 17}, ["--batch", "1000000", "--length", "64"], "Lower --batch"),
    ],
)
def test_what_cannot_fit_is_skipped_before_it_is_built(folder, capsys, changes, flags, remedy):
    (folder / "config.json").write_text(json.dumps(LLAMA | changes))
    assert run([*BENCH, "--model", ".", *flags]) == 2
    assert remedy in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bench model --candidate mine.cu", "--candidate"),
        ("bench model --set batch=2", "--set"),
        ("bench model --all-variants", "--all-variants"),
        ("bench model --batch 0", "--batch needs --model"),
        ("bench model:ours", "no variants"),
        ("bench model --only gpt", "llama-packed"),
        ("bench model --model ./nowhere", "neither a folder"),
        ("bench add --model mine", "--model is only for"),
        ("fuzz model", "cookbook bench model"),
        ("profile model", "cookbook bench model"),
        ("build model", "cookbook bench model"),
        ("new model mine", "cookbook bench model"),
    ],
)
def test_what_does_not_apply_is_refused_by_name(capsys, arguments, cause):
    assert run(arguments.split()) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("saved_as", "title"),
    [("LlamaForCausalLM", "mine"), ("LlamaForSequenceClassification", "mine, as LlamaForCausalLM")],
)
def test_the_title_says_when_another_head_is_timed(folder, saved_as, title):
    config = transformers.AutoConfig.for_model(**LLAMA)
    getattr(transformers, saved_as)(config).save_pretrained(folder / "mine")
    assert own_model.own_row(own_model.OwnModel("mine"), "cpu", 60).title == title
