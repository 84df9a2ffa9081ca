"""English numbers, from digits to words and back."""

import re

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_UNITS = [*_SMALL.split(), "seventeen", "eighteen", "nineteen"]
_TENS = dict(enumerate(("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"), 2))
_SCALES = {10**6: "million", 1000: "thousand", 100: "hundred"}
_ORDINAL_ENDINGS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "ve": "fth",
    "ht": "hth",
    "ne": "nth",
    "y": "ieth",
}
_WRITTEN = re.compile(r"(?<![0-9])([1-9][0-9]{0,8}|0)(st|nd|rd|th)?(?![0-9])")


def cardinal(number: int) -> str:
    if number < len(_UNITS):
        return _UNITS[number]
    scale = next((scale for scale in _SCALES if number >= scale), 10)
    count, rest = divmod(number, scale)
    head = _TENS[count] if scale == 10 else f"{cardinal(count)} {_SCALES[scale]}"
    return f"{head} {cardinal(rest)}" if rest else head


def ordinal(number: int) -> str:
    said = cardinal(number)
    ending = next((ending for ending in _ORDINAL_ENDINGS if said.endswith(ending)), "")
    return said.removesuffix(ending) + _ORDINAL_ENDINGS.get(ending, "th")


def _with_suffix(number: int) -> str:
    return f"{number}{ordinal(number)[-2:]}"


DIGITS_OF = {cardinal(n): str(n) for n in range(100)} | {ordinal(n): _with_suffix(n) for n in range(1, 100)}
_SAID = rf"\b(?:{'|'.join(sorted(DIGITS_OF, key=len, reverse=True)).replace(' ', '[ -]')})\b"  # slow to compile


def ways_to_say(digits: str) -> list[str]:
    """Of a token that is all digits."""
    whole, one_by_one = cardinal(int(digits)), " ".join(_UNITS[int(digit)] for digit in digits)
    ways = [] if digits.startswith("0") else [whole, whole.replace("ty ", "ty-")]
    if whole.startswith("one ") and ways:
        ways += [f"a {whole[4:]}", whole[4:]]
    return list(dict.fromkeys([*ways, one_by_one, one_by_one.replace("zero", "oh")]))


def in_words(text: str) -> str:
    return _WRITTEN.sub(lambda found: (ordinal if found[2] else cardinal)(int(found[1])), text)


def in_digits(text: str) -> str:
    """Of a text in lower case, and for numbers below 100."""
    return re.sub(_SAID, lambda found: DIGITS_OF[found[0].replace("-", " ")], text)


def keeps_marks(text: str, written: str) -> bool:
    """Punctuation is silent, but 1.5 is not 15, and -5 is not 5. A time may have a colon for its point."""
    wanted = [rf"{whole}\W{part}" for whole, part in re.findall(r"(\d)\.(?=(\d))", written)]
    wanted += [f"-{digit}" for digit in re.findall(r"(?<!\w)-(\d)", written)]
    return all(re.search(pattern, text) for pattern in wanted)
