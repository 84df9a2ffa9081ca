"""The special tokens that a multilingual model's tokenizer puts around a source, one of which names its language."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_MBART = (
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP nl_XX "
    "ro_RO ru_RU si_LK tr_TR vi_VN zh_CN"
)
_MBART_50 = (
    f"{_MBART} af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE "
    "sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"
)
_M2M100 = (
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu hy "
    "id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru "
    "sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"
)
_WMT21 = "en ha is ja cs ru zh de"


class Languages(NamedTuple):
    pattern: str  # of a tag
    default: str
    tag_is_last: bool  # after the EOS token, rather than before the text
    in_order: list[str]  # of their ids, where no file lists them


def languages(tokenizer_class: str, settings: Mapping[str, Any]) -> Languages | None:
    """`settings` is tokenizer_config.json."""
    default = settings.get("src_lang")
    if tokenizer_class == "M2M100Tokenizer":
        codes = _WMT21 if settings.get("language_codes") == "wmt21" else _M2M100
        return Languages(r"__[a-z]+__", f"__{default or 'en'}__", False, [f"__{code}__" for code in codes.split()])
    if tokenizer_class == "NllbTokenizer":
        return Languages(r"[a-z]{3}_[A-Z][a-z]{3}", default or "eng_Latn", bool(settings.get("legacy_behaviour")), [])
    if tokenizer_class in ("MBartTokenizer", "MBart50Tokenizer"):
        is_first = tokenizer_class == "MBartTokenizer"
        return Languages(
            r"[a-z]{2}_[A-Z]{2}", default or "en_XX", is_first, (_MBART if is_first else _MBART_50).split()
        )
    return None
