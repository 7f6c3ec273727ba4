"""The examples that need a framework. Most are run twice, to resume from their last checkpoint."""

import json
import re
import shutil
import socket
import subprocess
import sys

import chat
import forecast
import image_classifier
import keras
import numpy as np
import pretrain
import pytest
import sample_data
import speech
import torch
import transformers

from tests.helpers import ROOT

torch.set_num_threads(1)  # The models are too small to gain from more.


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_the_image_classifier_reads_digits_and_resumes_exactly(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(image_classifier, "EPOCHS", 5)
    whole = image_classifier.main(checkpoint=tmp_path / "run.pt")
    assert float(re.search(r"([\d.]+)% of", capsys.readouterr().out)[1]) > 90
    resumed = image_classifier.main(sample_data.digit_folders(), checkpoint=tmp_path / "run.pt")
    assert_same_weights(resumed, whole)


def test_the_speech_model_learns_and_resumes_exactly(tmp_path, capsys):
    whole = speech.main(steps=60, checkpoint=tmp_path / "run.pt")
    losses = list(map(float, re.findall(r"loss (.*)", capsys.readouterr().out)))
    assert losses[-1] < losses[0] / 4
    resumed = speech.main(sample_data.speech(), steps=60, checkpoint=tmp_path / "run.pt")
    assert capsys.readouterr().out.count("loss") == 2
    assert_same_weights(resumed, whole)


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(chat.MODEL)


def test_only_the_assistants_turns_are_labels(tmp_path, tokenizer):
    turns = zip(["user", "assistant"] * 2, ["Hi", "Hello", "Well?", "Yes"], strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    (path := tmp_path / "chats.jsonl").write_text(json.dumps({"messages": messages}))
    train, _ = chat.pipelines([path], tokenizer)
    labels = next(iter(train))["labels"][0]
    assert tokenizer.decode(labels[labels >= 0]) == "Hello<|im_end|>\nYes<|im_end|>\n"


def test_fine_tuning_resumes_exactly(tmp_path, tokenizer, monkeypatch):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr(chat, "SAVE_EVERY", 2)
    monkeypatch.setattr(chat, "MAX_LENGTH", 48)
    options = {"model": tmp_path, "steps": 3, "output": str(tmp_path / "run")}
    whole = chat.main(**options)
    shutil.rmtree(tmp_path / "run" / "checkpoint-3")
    assert_same_weights(chat.main(**options, resume=True), whole)


def test_the_forecast_beats_no_change_and_resumes_exactly(tmp_path, capsys, monkeypatch):
    whole = forecast.main()
    ours, no_change = map(float, re.findall(r"([\d.]+) degrees", capsys.readouterr().out))
    assert ours < 0.8 * no_change

    with monkeypatch.context() as patch:  # Leave a backup, as if it had stopped after an epoch.
        patch.setattr(forecast, "EPOCHS", 1)
        patch.setattr(keras.callbacks.BackupAndRestore, "on_train_end", lambda *_, **__: None)
        forecast.main(backup=tmp_path / "run")
    resumed = forecast.main([sample_data.weather()], backup=tmp_path / "run")
    assert re.findall(r"Epoch (\d)/3", capsys.readouterr().out) == ["2", "3"]
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())


def torchrun(processes, last_step, *arguments):
    """Each step's number, checksum and loss, until the run is killed after `last_step`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", ROOT / "examples/pretrain.py"]
    steps = []
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True) as run:
        for line in run.stdout:
            if found := re.match(r"step (\d+): batch (\w+), loss (.*)", line):
                steps.append((int(found[1]), int(found[2], 16), float(found[3])))
                if steps[-1][0] == last_step:
                    break
        run.terminate()
        run.communicate()
    return steps


def test_pretraining_that_is_killed_on_four_processes_goes_on_alike_on_two(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    prose, code = sample_data.prose(), sample_data.code()
    before = torchrun(4, 5, f"--checkpoints={tmp_path}")
    after = torchrun(2, 12, f"--checkpoints={tmp_path}", "--prose", prose)
    expected = [pretrain.checksum(x["tokens"]) for x in pretrain.batches(prose, code).take(12)]
    assert after[0][0] in (5, 9)  # The kill may have come after the next checkpoint.
    assert after[-1][0] == 12
    assert all(checksum == expected[step - 1] for step, checksum, _ in before + after)
    assert after[0][0] == 9 or after[0][2] == pytest.approx(before[4][2], abs=0.002)
    assert after[-1][2] < before[0][2] - 1
