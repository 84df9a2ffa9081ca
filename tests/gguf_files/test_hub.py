"""GGUF repositories, on a hub of our own on loopback."""

from pathlib import Path

import pytest

from logitry import LogitryError
from logitry.models import open_checkpoint
from logitry.models.files.gguf_names import chosen_parts
from tests.gguf_files.writing import write_gguf


def opened(*names):
    """Each one's type of weights, or its refusal."""
    for name in names:
        try:
            model, weights = open_checkpoint(name).fetch_weights()
            yield weights.stored_type(model.head.weight)
        except LogitryError as error:
            yield str(error)


def test_only_what_is_named_and_can_run_is_downloaded_and_only_once(micro_model, hub):
    for folder in ("several/Q4_0", "one"):
        (hub.root / folder).mkdir(parents=True)
    write_gguf(micro_model, hub.root / "several/Q4_0/m-Q4_0.gguf", stored_type="Q4_0", split_every=12)
    write_gguf(micro_model, hub.root / "several/m-Q8_0.gguf", stored_type="Q8_0")
    write_gguf(micro_model, hub.root / "several/m-F16.gguf", architecture="mamba")
    write_gguf(micro_model, hub.root / "one/m[1].gguf", {"general.description": "long" * 2**21}, stored_type="BF16")
    (hub.root / "one/config.json").write_bytes(Path(micro_model, "config.json").read_bytes())
    names = ("several", "several:Q5_0", "several:F16", "several:q4_0", "several", "one")
    unnamed, absent, unsupported, named, still_unnamed, only = opened(*(f"tests/{name}" for name in names))
    assert unnamed == still_unnamed and "several GGUF files: name one of Q4_0, F16, Q8_0, as in tests/sev" in unnamed
    assert "no GGUF file named 'Q5_0'" in absent and "'mamba' is not supported" in unsupported
    assert (named, only) == ("Q4_0", "BF16")
    assert hub.downloaded() == ["m-Q4_0-00001-of-00002.gguf", "m-Q4_0-00002-of-00002.gguf", "m[1].gguf"]
    hub.asked.clear()
    assert list(opened("tests/several:Q4_0", "tests/one")) == ["Q4_0", "BF16"]
    assert hub.asked == []


def test_a_tag_is_a_whole_word_of_the_name():
    kinds = ("Q4_K", "Q4_K_M", "IQ4_XS", "Q4_0", "Q4_0_4_4", "bf16", "f16", "Q2_K", "UD-Q2_K")
    names = [*(f"Qwen3-{kind}.gguf" for kind in kinds), "mmproj-f16.gguf", "imatrix.gguf", "README.md"]
    for kind in (*kinds[:-2], "UD-Q2_K"):
        assert chosen_parts("a/b", names, kind.swapcase()) == [f"Qwen3-{kind}.gguf"]
    with pytest.raises(LogitryError, match=r"name one of Qwen3-Q2_K.gguf, Qwen3-UD-Q2_K.gguf"):
        chosen_parts("a/b", names, "Q2_K")
    assert chosen_parts("a/b", names, "Qwen3-Q2_K.gguf") == ["Qwen3-Q2_K.gguf"]
