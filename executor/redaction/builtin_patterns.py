"""Finds email addresses, card numbers and IBANs. Each character is read a bounded number of times."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_AT = re.compile(r"@|%40|\\u0040|&#0?64;|&#x40;|&commat;")
_REVERSED_MAILBOX = re.compile(r"[\w\u0300-\u036f.+%'-]*+")
_DOMAIN = re.compile(r"(?:[\w\u0300-\u036f-]++\.)+(?:xn--[\w-]++|[^\W\d_]{2,}+)")

_SEPARATOR = "[ \u00a0\u2009\u202f\u2010-\u2013-]"
# A row of short numbers is no card, so only the last group may have fewer than three digits.
_DIGIT_GROUPS = re.compile(rf"[0-9][0-9]{{3,}}+(?:{_SEPARATOR}[0-9]{{3,}}+)*+(?:{_SEPARATOR}[0-9]{{1,2}}+)?")
_DIGITS = re.compile("[0-9]+")
_BEFORE_A_FRACTION = re.compile(r"(?<![0-9]{13})(?<=[0-9])\.")
_PART_OF_A_HASH = re.compile("[0-9a-f]{8}")
_CARD_LENGTHS = range(13, 20)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")

# It begins with a plain character and then looks back, because the search skips quickly to such a one.
_CHECK_DIGITS = re.compile(
    r"[0-9](?<=[A-Za-z]{2}.)[0-9](?:(?<![A-Za-z0-9]....)|(?<=\\[nrt]....)|(?<=IBAN....))"
)
_IBAN_REGISTRY = """
    AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DJ27 DK18 DO28 EE20 EG29
    ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 KW30 KZ20
    LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 PS29
    PT25 QA29 RO24 RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20
    YE30
"""
_IBAN_LENGTHS = {entry[:2]: int(entry[2:]) for entry in _IBAN_REGISTRY.split()}


def emails(text: str) -> list[Span]:
    """Works outwards from each @, which may be escaped as in a URL, JSON or HTML."""
    spans: list[Span] = []
    if not ("@" in text or "%" in text or "&" in text or "\\" in text):
        return spans
    searched_to = 0
    while at := _AT.search(text, searched_to):
        start, end = at.span()
        if domain := _DOMAIN.match(text, end):
            reversed_mailbox = _REVERSED_MAILBOX.match(text[searched_to:start][::-1])
            assert reversed_mailbox
            if length := len(reversed_mailbox[0].rstrip(".'")):
                spans.append((start - length, domain.end()))
        searched_to = end
    return spans


def cards(text: str) -> list[Span]:
    spans: list[Span] = []
    end = 0
    while len(text) - end >= _CARD_LENGTHS.start and (run := _DIGIT_GROUPS.search(text, end)):
        start, end = run.span()
        if end - start < _CARD_LENGTHS.start:
            continue
        if _is_card(run[0].replace(" ", "").replace("-", "")) and not _is_part_of_other_value(
            text, start, end
        ):
            spans.append((start, end))
        else:
            spans += _cards_within(text, start, end)
    return spans


def _cards_within(text: str, start: int, end: int) -> Iterator[Span]:
    """Tries each stretch of whole groups, since other numbers may stand next to a card's."""
    groups = list(_DIGITS.finditer(text, start, end))
    for index, first in enumerate(groups):
        digits = ""
        for last in groups[index : index + 7] if len(first[0]) >= 4 else ():
            digits += last[0]
            if len(digits) >= _CARD_LENGTHS.stop:
                break
            if _is_card(digits) and not _is_part_of_other_value(text, first.start(), last.end()):
                yield first.start(), last.end()


def _is_card(digits: str) -> bool:
    # Unix times begin with 1. The only cards that do have 15 digits, which no usual unit of time gives.
    if len(digits) not in _CARD_LENGTHS or digits[0] == "0" or (digits[0] == "1" and len(digits) != 15):
        return False
    encoded = digits.encode()
    summands = encoded[-1::-2] + encoded[-2::-2].translate(_DOUBLED)
    return digits.isdigit() and (sum(summands) - len(digits) * ord("0")) % 10 == 0


def _is_part_of_other_value(text: str, start: int, end: int) -> bool:
    """One in ten decimal fractions passes the Luhn check, as does one in ten runs of digits in a hash."""
    if text[start - 1 : start] in " " and text[end : end + 1] in " ":
        return False
    return bool(
        (start and _BEFORE_A_FRACTION.match(text, start - 1) and text[start:end].isdigit())
        or _PART_OF_A_HASH.fullmatch(text[max(start - 8, 0) : start])
        or _PART_OF_A_HASH.match(text, end)
    )


def ibans(text: str) -> list[Span]:
    spans: list[Span] = []
    searched_to = 0
    while check := _CHECK_DIGITS.search(text, searched_to):
        start, searched_to = check.start() - 2, check.end()
        if length := _IBAN_LENGTHS.get(text[start : check.start()].upper()):
            rest = re.compile(f"(?:{_SEPARATOR}?[A-Za-z0-9]){{{length - 4}}}(?![A-Za-z0-9])")
            account = rest.match(text, check.end())
            if account and _remainder(account[0] + text[start : check.end()]) == 1:
                spans.append((start, account.end()))
    return spans


def _remainder(rearranged: str) -> int:
    return int("".join(str(int(character, 36)) for character in rearranged if character.isalnum())) % 97


SMALLEST_CARD = 10 ** (_CARD_LENGTHS.start - 1)

BUILT_IN = {"email": emails, "card": cards, "iban": ibans}
