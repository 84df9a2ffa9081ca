"""Small tokenizers, trained here and laid out as the hub has each family's."""

import io
import json
from pathlib import Path

import sentencepiece
from tokenizers import ByteLevelBPETokenizer

ENGLISH = [
    "The quick brown fox jumps over the lazy dog, and the house is wonderful.",
    "We walked along the river for 12 or 345 days (yes, really) until there was no road!",
    'She said: "Is it good or very bad? Nobody knows" - 67890.',
]
GERMAN = [
    "Der schnelle braune Fuchs springt über den faulen Hund, und das Haus ist wunderbar.",
    "Wir gingen zwölf Tage am Fluss entlang, bis es keine Straße mehr gab!",
]


def _trained(path, lines, **options):
    model = io.BytesIO()
    settings = {
        "vocab_size": 110,
        "hard_vocab_limit": False,
        "character_coverage": 1,
        "minloglevel": 2,
        "num_threads": 1,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines * 3), model_writer=model, **settings | options
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(token) for token in range(3, processor.get_piece_size())]


def _write(folder, name, content):
    (folder / name).write_text(json.dumps(content))


def _numbered(pieces):
    return {piece: token for token, piece in enumerate(dict.fromkeys(pieces))}


def save_tokenizer(kind, folder, **settings):
    """`kind` is a class of transformers, less its ending."""
    folder, fairseq = Path(folder), ["<s>", "<pad>", "</s>", "<unk>"]
    if kind == "Marian":
        pieces = _trained(folder / "source.spm", ENGLISH)[1:] + _trained(folder / "target.spm", GERMAN + ENGLISH)
        _write(folder, "vocab.json", _numbered(["<unk>", "<pad>", "</s>", ">>deu<<", *sorted(pieces)]))
    elif kind == "M2M100":
        pieces = _trained(folder / "sentencepiece.bpe.model", ENGLISH + GERMAN, model_type="bpe")
        _write(folder, "vocab.json", _numbered(fairseq + sorted(set(pieces) - {"?"})))
    elif kind == "T5":
        _trained(folder / "spiece.model", ENGLISH + GERMAN, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    elif kind == "Bart":
        trained = ByteLevelBPETokenizer()
        trained.train_from_iterator(ENGLISH * 3, 295, show_progress=False, special_tokens=[*fairseq, "<mask>"])
        trained.save_model(str(folder))
    else:
        _trained(
            folder / "sentencepiece.bpe.model", ENGLISH + GERMAN, model_type="bpe" if kind == "Nllb" else "unigram"
        )
    _write(folder, "tokenizer_config.json", {"tokenizer_class": f"{kind}Tokenizer", **settings})
