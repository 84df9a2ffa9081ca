"""Random regular expressions and JSON schemas."""

from hypothesis import strategies as st

_ATOMS = [
    *"ab0 /é🦩.",
    r"\.",
    r"\d",
    r"\D",
    r"\w",
    r"\W",
    r"\s",
    r"\S",
    "[a-c]",
    "[^a]",
    r"[^\d,]",
    "[a&-]",
    "x{",
    "()",
]
_REPEATS = ["*", "+", "?", "+?", "{2}", "{,2}", "{1,3}", "{2,}"]


def _compound(parts):
    return st.one_of(
        st.lists(parts, min_size=2, max_size=3).map("".join),
        st.builds("({}|{})".format, parts, parts),
        st.builds("(?:{}){}".format, parts, st.sampled_from(_REPEATS)),
        st.builds("(?{}:{})".format, st.sampled_from("isa"), parts),
    )


REGEXES = st.recursive(st.sampled_from(_ATOMS), _compound, max_leaves=6)


def _looking(parts):
    one_wide = st.sampled_from(["a", "[ab]", " ", r"\d", r"\W", ".", "(?=ab)a", r"\ba", "(?<!b).", "(a|b)"])
    return st.one_of(
        _compound(parts),
        st.builds("(?{}{}){}".format, st.sampled_from("=!"), parts, parts),
        st.builds("{}(?<{}{})".format, parts, st.sampled_from("=!"), st.lists(one_wide, max_size=2).map("".join)),
    )


_ANCHORS = [r"\b", r"\B", "^", "$", r"\Z", "(?m:^)", "(?m:$)", r"(?a:\b)"]
LOOKAROUNDS = st.recursive(
    st.sampled_from([*"ab .é", ".*", ".*", r"\w+", r"\d", r"\W", "[ab]{0,3}", *_ANCHORS]), _looking, max_leaves=7
)

_LEAVES = st.one_of(
    st.sampled_from(
        [
            {"type": "boolean"},
            {"type": ["null", "boolean"]},
            {"enum": ["café", 'a"b', 1.5, None, [1, {"a": 2}]]},
            {"type": "string", "pattern": "^[a-c]{2}-[0-9]$"},
            {"type": "string", "format": "date"},
            {"type": "integer", "minimum": 1, "maximum": 99, "multipleOf": 7},
            {"type": "number", "minimum": 0.25, "maximum": 1.5, "multipleOf": 0.25},
            {"allOf": [{"type": "integer", "minimum": 3}, {"exclusiveMaximum": 6}]},
            {"oneOf": [{"type": "null"}, {"const": "x"}]},
        ]
    ),
    st.builds(lambda low: {"type": "string", "minLength": low, "maxLength": low + 2}, st.integers(0, 3)),
    st.builds(lambda low: {"type": "integer", "exclusiveMinimum": low, "maximum": low + 30}, st.integers(-150, 150)),
)


def _container(parts):
    def array(items, least):
        return {"type": "array", "items": items, "minItems": least, "maxItems": 2}

    def record(properties, required):
        listed = list(properties)[:required]
        return {"type": "object", "properties": properties, "required": listed, "additionalProperties": False}

    return st.one_of(
        st.builds(array, parts, st.integers(0, 2)),
        st.builds(record, st.dictionaries(st.sampled_from(["a", "ab", "é/"]), parts, max_size=3), st.integers(0, 3)),
        st.builds(lambda *branches: {"anyOf": list(branches)}, parts, parts),
    )


SCHEMAS = st.recursive(_LEAVES, _container, max_leaves=4)
CHOICES = st.lists(st.text("the é", max_size=6), min_size=1, max_size=8)
