"""`logitry chat`, through a pipe and a pseudo-terminal, and what `generate` shares with it."""

import io
import json
import os
import re
from importlib import metadata

import pexpect
import pytest

from logitry import SamplingParams
from logitry.cli import main
from tests.checkpoints import EOS
from tests.conventions import real_template
from tests.server.serving import PATIENCE, command

SMALL = ["--threads", "1", "--dtype", "float32", "--device", "cpu", "--kv-cache-tokens", "4096"]
GREEDY = ["--temperature", "0", "--max-tokens", "8"]
SAYS_THE = ["--logit-bias", '{"260": 100}', *GREEDY]  # a text that is tokenised as it was generated


@pytest.fixture
def run(micro_model, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def ran(name, *flags, typed="", model=micro_model, status=0):
        piped = typed if isinstance(typed, bytes) else typed.encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)))
        assert main([name, model, *flags, *SMALL]) == status
        return capsys.readouterr()

    return ran


def saved(path):
    return [(message["role"], message["content"]) for message in json.loads(path.read_text("utf-8"))]


def test_each_answer_is_the_librarys_for_the_history_so_far(run, micro_llm, tmp_path):
    run("chat", *GREEDY, "--system", "Be brief.", typed="\ufeffOne\r\n\r\n/etc/hosts\r\n /clear\r\n/save talk.json\r\n")
    messages = [{"role": "system", "content": "Be brief."}]
    for text in ("One", "/etc/hosts", " /clear"):
        messages.append({"role": "user", "content": text})
        [result] = micro_llm.chat(messages, SamplingParams(temperature=0, max_tokens=8))
        messages.append({"role": "assistant", "content": result.outputs[0].text})
    assert json.loads((tmp_path / "talk.json").read_bytes()) == messages


def test_the_history_is_found_in_the_prefix_cache(run):
    printed = run("chat", *SAYS_THE, "--max-tokens", "40", typed="One\n/status\nTwo\n/status\n")
    assert printed.out == (" the" * 40 + "\n") * 2
    (used, _), (_, cached) = re.findall(r"used (\d+):.* with (\d+) cached", printed.err)
    assert int(cached) > int(used) - 17


def test_commands_set_retry_and_clear(run, tmp_path):
    (tmp_path / "answer.gbnf").write_text('root ::= "filed"')
    lines = ["Lost", "/clear", r"/set --guided-regex a\.b", "Kept", "/save a.json", "/set guided_regex"]
    lines += ['/set guided_json {"const": "x y"}', "/retry", "/set guided_json", "/set guided_grammar=@answer.gbnf"]
    lines += ["/retry", "/save a.json", "/exit", "Unread"]
    printed = run("chat", *SAYS_THE, typed="\n".join(lines))
    assert printed.out.splitlines() == [" the" * 8, "a.b", '"x y"', "filed"]
    assert saved(tmp_path / "a.json") == [("user", "Kept"), ("assistant", "filed")]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("/set temprature 1", "temperature"),
        ("/set top_k many", "top_k cannot be 'many'"),
        ("/set ignore_eos maybe", "ignore_eos must be"),
        ("/set guided_regex (", "guided_regex"),
        ("/bye", "/exit"),
        ("/retry", "no message"),
        ("/save notes.txt", "cannot save to notes.txt: File exists"),
        ("long " * 5000, "Send a shorter one"),
        (b"caf\xe9", "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_ends_a_piped_chat(run, tmp_path, typed, message):
    (tmp_path / "notes.txt").write_text("Mine")
    assert message in run("chat", typed=typed, status=1).err
    assert (tmp_path / "notes.txt").read_text() == "Mine"


def test_a_models_control_characters_are_spelt_out_but_for_generates_pipe(run):
    flags = ["--guided-choice", "a\x1b[2J\x07\x9b\r\n\tb"]
    assert run("chat", *flags, typed="Hi").out == "a\\x1b[2J\\x07\\x9b\n\tb\n"
    assert run("generate", "Hi", *flags).out == f"{flags[1]}\n"


def test_a_terminal(marked_model, tmp_path):
    flags = [*SAYS_THE, "--chat-template", real_template("qwen3_6"), "--thinking-token-budget", "2", *SMALL]
    program, *arguments = command("chat", marked_model, *flags)
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "NO_COLOR": ""}
    with pexpect.spawn(program, arguments, cwd=tmp_path, env=environment, encoding="utf-8", timeout=PATIENCE) as chat:

        def press(keys, *shown):
            chat.expect_exact("\x1b[?2004h")  # the editor asks for bracketed paste when it starts to read
            chat.send(keys)
            for text in shown:
                chat.expect_exact(text)

        press("Dropped\x03")
        press("ne\x01O\x05\x1b\rtwo\\\r\x1b[200~three\rfour\x1b[201~\r", "\x1b[2m", "the\x1b[0m", "cut at 8 tokens")
        press("/set top_p 7\r", "error: top_p")
        press("/set max_tokens\r")
        press("Go on\r", " the the the")
        chat.sendintr()
        chat.expect_exact("Stopped.")
        press("/save stopped.json\r", "Saved")
        press("/clear\r")
        press("/set max_tokens 8\r")
        press(f"\x1b[200~{'~' * 2500}\x1b[201~\r", "cut at 8 tokens")
        press(f"\x1b[200~{'^' * 2500}\x1b[201~\r", "is full. /forget")
        press("/forget\r", "oldest 1 of your 2")
        press("/retry\r", "cut at 8 tokens")
        press("/save full.json\r", "Saved")
        press("\x04")
        chat.expect(pexpect.EOF)
    assert chat.exitstatus == 0
    first, _, second, (_, stopped) = saved(tmp_path / "stopped.json")
    assert (first, second) == (("user", "One\ntwo\nthree\nfour"), ("user", "Go on"))
    assert 3 <= stopped.count(" the") < 4000
    assert [(role, text[0]) for role, text in saved(tmp_path / "full.json")] == [("user", "^"), ("assistant", " ")]


def test_thinking_can_be_switched_off(run, marked_model):
    flags = [*SAYS_THE, "--chat-template", real_template("qwen3_6")]
    assert run("chat", *flags, typed="Hi", model=marked_model).out == "\n"
    assert run("chat", *flags, "--reasoning-effort", "none", typed="Hi", model=marked_model).out == " the" * 8 + "\n"


def test_generate_shows_thinking_on_standard_error(run, marked_model):
    flags = ["Hi", "--chat", *SAYS_THE, "--chat-template", real_template("qwen3_6")]
    printed = run("generate", *flags, "--thinking-token-budget", "3", model=marked_model)
    assert (printed.err, set(printed.out.split())) == ("the the\n\n", {"the"})
    printed = run("generate", *flags, model=marked_model)
    assert printed.out == "\n" and "8 tokens ran out during the thinking" in printed.err


def test_generate_reads_a_prompt_of_a_dash_from_standard_input(run):
    flags = [*GREEDY, "--prompt-logprobs", "0"]
    assert run("generate", "-", *flags, typed="\ufeffOne\r\ntwo\r\n") == run("generate", "One\ntwo", *flags)


def test_a_blank_answer_outside_a_chat_gets_a_hint(run):
    ends = ["--logit-bias", json.dumps({EOS: 100})]
    assert "add --chat" in run("generate", "Hi", *ends).err
    assert run("generate", "Hi", *ends, "--chat").err == run("generate", "Hi", *SAYS_THE).err == ""


def test_a_schema_or_a_grammar_comes_from_a_file(run, tmp_path, capsys):
    (tmp_path / "a.json").write_bytes('\ufeff{\r\n"const": "é"\r\n}\r\n'.encode())
    (tmp_path / "a.gbnf").write_bytes('\ufeffroot ::= x\r\nx ::= "é"\r\n'.encode())
    (tmp_path / "wide.json").write_text("{}", "utf-16")
    assert run("generate", "Hi", "--guided-json", "@a.json").out == '"é"\n'
    assert run("generate", "Hi", "--guided-grammar", "@a.gbnf").out == "é\n"
    for name, message in (("none.json", "cannot read none.json"), ("wide.json", "wide.json is not UTF-8")):
        with pytest.raises(SystemExit):
            run("batch", "--guided-json", f"@{name}")
        assert message in capsys.readouterr().err


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"logitry {metadata.version('logitry')}\n"
