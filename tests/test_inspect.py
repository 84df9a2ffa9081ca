import json
import shutil

import pytest

from logitry.cli import main
from tests.checkpoints import edit_config, load_oracle


@pytest.fixture
def folder(micro_model, tmp_path):
    return shutil.copytree(micro_model, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


def inspected(capsys, folder, *flags):
    status = main(["inspect", str(folder), "--device", "cpu", *flags])
    printed = capsys.readouterr()
    facts = dict(map(str.strip, line.split(":", 1)) for line in printed.out.splitlines())
    return status, facts, printed.err


def test_it_needs_no_weights(folder, micro_model, capsys):
    (folder / "chat_template.jinja").write_text("{{ tools }}<tool_call><think>")
    status, facts, _ = inspected(capsys, folder, "--dtype", "float32")
    parameters = load_oracle(micro_model).num_parameters()
    assert (status, facts["Family"], facts["Parameters"]) == (0, "llama", f"{parameters:,}")
    assert facts["Weights"].startswith(f"{4 * parameters / 1024:.1f} KiB")
    assert facts["Per token"].startswith(f"{2 * 2 * 2 * 8 * 4 / 1024:.1f} KiB")
    assert (facts["Tool calls"], facts["Reasoning"]) == ("<tool_call> tags with JSON", "<think> tags")
    assert facts["Runs"] == "yes: Logitry's model code, on the native backend, on cpu"


def test_a_borrowed_family_says_so(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "starcoder2", "num_hidden_layers": 1}))
    status, facts, _ = inspected(capsys, tmp_path)
    assert (status, facts["Runs"]) == (0, "yes: transformers' model code, on the torch backend, on cpu")
    assert "no chat template" in facts["Tool calls"]


@pytest.mark.parametrize(
    ("changes", "saying"), [({"hidden_act": "relu"}, "hidden_act"), ({"intermediate_size": 2**30}, "memory is free")]
)
def test_a_model_that_does_not_run_exits_with_1_and_the_cause(folder, capsys, changes, saying):
    edit_config(folder, **changes)
    status, facts, error = inspected(capsys, folder)
    assert (status, facts["Family"], facts["Runs"]) == (1, "llama", "no") and saying in error
