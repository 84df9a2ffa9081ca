import dataclasses
import subprocess

import pytest

from logitry import LLM, SamplingParams
from logitry.cli import main
from logitry.contract.options import EngineOptions
from tests.server.serving import command


@pytest.fixture(scope="module")
def llm(micro_model):
    with LLM(micro_model) as loaded:
        yield loaded


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("--temperature 0 --no-skip-special-tokens", {"temperature": 0, "skip_special_tokens": False}),
        ("--seed -5 --n 3 --top-k -1 --stop e a --stop i", {"seed": -5, "n": 3, "stop": ["e", "a", "i"]}),
        ("--beam-width 3 --n 2 --early-stopping never", {"beam_width": 3, "n": 2, "early_stopping": "never"}),
        ("--early-stopping --beam-width 2", {"beam_width": 2, "early_stopping": True}),
        ('--seed 1 --logit-bias {"260":100}', {"seed": 1, "logit_bias": {260: 100}}),
        ("--seed 1 --allowed-token-ids 300 301", {"seed": 1, "allowed_token_ids": [300, 301]}),
        ('--seed 1 --guided-json {"type":"boolean"}', {"seed": 1, "guided_json": {"type": "boolean"}}),
    ],
)
def test_generate_prints_the_librarys_answer(micro_model, llm, capsys, flags, fields):
    params = SamplingParams(max_tokens=12, **fields)
    results = llm.generate("Once", params) + llm.chat([{"role": "user", "content": "Once"}], params)
    for chat, result in zip(([], ["--chat"]), results, strict=True):
        assert main(["generate", micro_model, "Once", "--max-tokens", "12", *flags.split(), *chat]) == 0
        assert capsys.readouterr().out == "".join(f"{output.text}\n" for output in result.outputs)


def test_scores_items_and_logprobs_go_to_standard_error(micro_model, llm, tmp_path, capsys):
    (tmp_path / "items.txt").write_text("red\nblue\n")
    flags = ["--catalog", f"c={tmp_path}/items.txt", "--guided-catalog", "c", "--beam-width", "2", "--logprobs", "0"]
    assert main(["generate", micro_model, "Once", *flags]) == 0
    [best] = llm.generate("Once", SamplingParams(guided_choice=["red", "blue"], beam_width=2))[0].outputs
    printed = capsys.readouterr()
    *tokens, summary = printed.err.splitlines()
    assert (printed.out, len(tokens)) == (f"{best.text}\n", len(best.token_ids))
    assert summary == f"output 0: score {best.score:.4f}, item {best.item_index}"


@pytest.mark.parametrize(
    ("name", "records"),
    [("generate", [SamplingParams, EngineOptions]), ("serve", [EngineOptions]), ("batch", [EngineOptions])],
)
def test_every_field_has_a_flag(capsys, name, records):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    flags = capsys.readouterr().out.replace(",", " ").split()
    assert {f"--{field.name.replace('_', '-')}" for each in records for field in dataclasses.fields(each)} - set(
        flags
    ) <= {"--logits-processors"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "./missing", "a"], "is not a folder"),
        (["generate", "MODEL", "\udcff"], "surrogate"),
        (["generate", "MODEL", "a", "--top-p", "nan"], "--top-p: top_p must be"),
        (["generate", "MODEL", "a", "--dtype", "int4"], "--dtype: dtype must be"),
        (["generate", "MODEL", "a", "--catalog", "cities.txt"], "NAME=FILE"),
        (["generate", "MODEL", "a", "--catalog", "a=missing.txt"], "cannot read the catalog missing.txt"),
        (["generate", "MODEL", "a", "--allowed-token-ids", "400", "--no-repeat-ngram-size", "1"], "no token is left"),
        (["serve", "MODEL", "--api-key", ""], "--api-key"),
        (["serve", "MODEL", "--allowed-origins", "example.com/page"], "an origin such as"),
        (["batch", "MODEL", "-i", "missing.jsonl", "-o", "out.jsonl"], "missing.jsonl"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(micro_model, capsys, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main([micro_model if each == "MODEL" else each for each in arguments]) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_generate_imports_no_slow_library_that_it_can_do_without(micro_model):
    slow = ["fastapi", "uvicorn", "torch", "transformers", "asyncio", "pydantic_core", "rich"]
    blocked = f"import sys; sys.modules |= dict.fromkeys({slow}); from logitry import LLM"
    arguments = ["generate", micro_model, "a", "--guided-choice", "yes", "--device", "cpu"]
    assert subprocess.check_output(command(*arguments, prelude=blocked), text=True) == "yes\n"


def test_a_closed_pipe_ends_generate_quietly(micro_model):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command("generate", micro_model, "a"), **pipes) as process:
        process.stdout.close()
        assert b"BrokenPipe" not in process.stderr.read()
    assert process.returncode == 141
