"""The strings of each `format`: those that both jsonschema's format checker and pydantic take."""

from logitry.constraints.schema.shapes import Shapes, String

_HEX = "[0-9a-fA-F]"

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_MONTH_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_MONTH_DAY}|(?:[0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_HOUR_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_CLOCK = rf"{_HOUR_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?"  # neither library has leap seconds
_TIME = f"{_CLOCK}(?:[zZ]|[+-]{_HOUR_MINUTE})"
# Few enough digits for a timedelta.
_HOURS_ON = "T(?:[0-9]{1,5}H(?:[0-9]{1,7}M)?(?:[0-9]{1,9}S)?|[0-9]{1,7}M(?:[0-9]{1,9}S)?|[0-9]{1,9}S)"
_YEARS_ON = "(?:[0-9]{1,5}Y(?:[0-9]{1,6}M)?(?:[0-9]{1,8}D)?|[0-9]{1,6}M(?:[0-9]{1,8}D)?|[0-9]{1,8}D)"
_DURATION = f"P(?:{_YEARS_ON}(?:{_HOURS_ON})?|{_HOURS_ON}|[0-9]{{1,7}}W)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"(?:{_OCTET}\.){{3}}{_OCTET}"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(least: int, most: int) -> str:
    return f"(?:{_GROUP}(?::{_GROUP}){{{max(least - 1, 0)},{most - 1}}}){'' if least else '?'}" if most else ""


_IPV6 = "(?:" + "|".join([_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8))]) + ")"
_IPV4_INTERFACE = f"{_IPV4}(?:/(?:3[0-2]|[12]?[0-9]))?"
_IPV6_INTERFACE = f"{_IPV6}(?:/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9]))?"
_IPV4_NETWORK = "|".join([*(rf"{_OCTET}\." * n + r"0\." * (3 - n) + f"0/{8 * n}" for n in range(4)), f"{_IPV4}/32"])
_IPV6_NETWORK = "|".join([*(f"{_groups(0, n)}::/{16 * n}" for n in range(8)), f"{_IPV6}/128"])


def _label(letters: int, first: str = "[a-zA-Z0-9]") -> str:
    """A doubled hyphen may begin Punycode, which would have to decode."""
    return f"{first}(?:-?[a-zA-Z0-9]){{0,{letters - 1}}}"


# These stay within 63 characters a label and 253 in all. A last label of digits would be read as an address.
_HOSTNAME = rf"{_label(32)}\.(?:{_label(19)}\.){{0,4}}{_label(19, '[a-zA-Z]')}|{_label(32, '[a-zA-Z]')}"
_ATOM = r"[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
_LOCAL_PART = rf"{_ATOM}(?:\.?{_ATOM}){{0,31}}"
_EMAIL = rf"{_LOCAL_PART}@{_label(32)}\.(?:{_label(16)}\.){{0,3}}[a-zA-Z]{{2,24}}"
_RESERVED_DOMAIN = r"(?ai:\.(?:arpa|invalid|local|localhost|onion|test))>?\Z"

_UNRESERVED = "a-zA-Z0-9._~!$&'()*+,;="
_ENCODED = f"%{_HEX}{{2}}"
_SEGMENT_CHARACTER = f"(?:[{_UNRESERVED}:@-]|{_ENCODED})"
_PATH = f"(?:/{_SEGMENT_CHARACTER}*)*"
_QUERY = f"(?:[{_UNRESERVED}:@/?-]|{_ENCODED})*"
_ENDING = rf"(?:\?{_QUERY})?(?:#{_QUERY})?"
_PORT = "(?:6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[0-9]{1,4})"
_HOST = rf"(?:(?:[a-zA-Z0-9](?:-?[a-zA-Z0-9])*\.)*[a-zA-Z](?:-?[a-zA-Z0-9])*|{_IPV4}|\[{_IPV6}\])"
_AUTHORITY = f"//(?:(?:[{_UNRESERVED}:-]|{_ENCODED})+@)?{_HOST}(?::{_PORT})?"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]*"
_URI = f"{_SCHEME}:(?:{_AUTHORITY}|(?:///|/)?{_SEGMENT_CHARACTER}+){_PATH}{_ENDING}"
# A browser's parser, and so pydantic's, wants a host after these schemes, and no user or port after `file`.
_HOSTLESS_URL = r"^(?ai:(?:https?|wss?|ftp):(?:[^/]|/[^/]|///)|file://[^/]*[:@])"
_RELATIVE = f"(?:{_AUTHORITY}{_PATH}|/(?:{_SEGMENT_CHARACTER}+{_PATH})?|(?:[{_UNRESERVED}@-]|{_ENCODED})+{_PATH})?"
_REFERENCE = f"{_URI}|{_RELATIVE}{_ENDING}"
_VARIABLE = r"[a-zA-Z0-9_]+\*?"
_TEMPLATE = rf"(?:[a-zA-Z0-9._~!$&()*+,;=:@/?#-]|{_ENCODED}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
_POINTER = "(?:/(?:[^/~]|~[01])*)*"

_REGEX_SET = r"\[\^?(?:[a-zA-Z0-9_ .,:@/+]|a-[fz]|A-[FZ]|[01]-9|\\[dsw.-])+-?\]"
_REGEX_ATOM = rf"(?:[^][\\(){{}}*+?^$|]|\\[][dDsSwWnt\\(){{}}*+?^$|./-]|{_REGEX_SET})"
_REGEX_REPEAT = r"(?:(?:[*+?]|\{[0-9]{1,3},?\}|\{[01],[1-9][0-9]{0,2}\}|\{[2-9],[1-9][0-9]{1,2}\})\??)?"
_REGEX_GROUP = rf"\((?:\?:)?(?:{_REGEX_ATOM}{_REGEX_REPEAT}|[|^$])*\)"
_REGEX = f"(?:(?:{_REGEX_ATOM}|{_REGEX_GROUP}){_REGEX_REPEAT}|[|^$])*"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(digit: str) -> str:
    return f"(?:{digit}{{4}})*(?:{digit}[AQgw]==|{digit}{{2}}[AEIMQUYcgkosw048]=)?"


def _format(surely: str, unless: str = "", at_most: str = "") -> tuple[String, String]:
    """A string that is all `surely` and has no `unless` in it is valid. One that has no `at_most` in it is not."""
    return (
        String(matching=frozenset([rf"^(?:{surely})\Z"]), avoiding=frozenset(filter(None, [unless]))),
        String(matching=frozenset(filter(None, [at_most])), doubt="format"),
    )


_FORMATS = {
    "date": _format(_DATE, at_most=r"^\d{4}-\d\d-\d\d$"),
    "time": _format(_TIME, at_most=r"^\d\d:"),
    "date-time": _format(f"{_DATE}[tT]{_TIME}", at_most=r"^\d{4}-\d\d-\d\d[tT ]"),
    "local-date-time": _format(f"{_DATE}[tT]{_CLOCK}"),
    "duration": _format(_DURATION, at_most="^[+-]?P"),
    "uuid": _format(_uuid(), at_most="-.{4}-.{4}-.{4}-"),
    **{f"uuid{version}": _format(_uuid(version, "[89abAB]")) for version in "1345678"},
    "ipv4": _format(_IPV4, at_most=r"^[0-9.]+$"),
    "ipv6": _format(_IPV6, at_most=":.*:"),
    "ipvanyaddress": _format(f"{_IPV4}|{_IPV6}"),
    "ipv4interface": _format(_IPV4_INTERFACE),
    "ipv6interface": _format(_IPV6_INTERFACE),
    "ipvanyinterface": _format(f"{_IPV4_INTERFACE}|{_IPV6_INTERFACE}"),
    "ipv4network": _format(_IPV4_NETWORK),
    "ipv6network": _format(_IPV6_NETWORK),
    "ipvanynetwork": _format(f"{_IPV4_NETWORK}|{_IPV6_NETWORK}"),
    **dict.fromkeys(["hostname", "idn-hostname"], _format(_HOSTNAME, at_most=r"^[^\s/:@]+$")),
    **dict.fromkeys(["email", "idn-email"], _format(_EMAIL, _RESERVED_DOMAIN, at_most="@")),
    "name-email": _format(f"{_EMAIL}|[a-zA-Z]+(?: [a-zA-Z]+)* <{_EMAIL}>", _RESERVED_DOMAIN),
    **dict.fromkeys(["uri", "iri"], _format(_URI, _HOSTLESS_URL, at_most=f"^{_SCHEME}:")),
    "multi-host-uri": _format(f"{_SCHEME}://{_HOST}(?::{_PORT})?(?:/[a-zA-Z0-9_]+)?"),
    **dict.fromkeys(["uri-reference", "iri-reference"], _format(_REFERENCE)),
    "uri-template": _format(_TEMPLATE),
    "json-pointer": _format(_POINTER),
    "relative-json-pointer": _format(f"(?:0|[1-9]+0?)(?:#|{_POINTER})"),
    "regex": _format(_REGEX),
    "base64": _format(_base64("[a-zA-Z0-9+/]")),
    "base64url": _format(_base64("[a-zA-Z0-9_-]")),
    "fraction": _format("-?[0-9]+(?:/[1-9][0-9]*)?"),
}


def shapes(name: str) -> Shapes:
    """Any other format is an annotation, as it is to validators."""
    return _FORMATS.get(name, (String(),))
