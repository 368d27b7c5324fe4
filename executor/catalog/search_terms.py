"""Text as search terms, in any script."""

import functools
import re
import unicodedata

_STOP_WORDS = """
    a about all an and any are as at be been but by can could did do does for from had has have how i if in into is
    it its just like me my need of on or our please should so some tell than that the their them then there these
    they this to us want was we were what when where which who will with would you your
"""
_STOP = frozenset(_STOP_WORDS.split())
# Arabic and Persian keyboards type the same letters differently.
_FOLD = str.maketrans("\u064a\u0649\u0643\u0629", "\u06cc\u06cc\u06a9\u0647", "\u0640")
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670]")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Indic vowel signs are marks, which \w leaves out.
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:(?![{_UNSPACED}])[^\W\d_]|[\u0900-\u0963\u0971-\u0dff])+|\d+)")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ENDING = re.compile(r"(?<=...)(?:ations?|ions?|ings?|ments?|ies|ied|ed|es|(?<!s)s|e|y)$")
_PREFIX_LENGTH = 4

LOOSE = "~"  # Begins a term that only suggests a match: a word's beginning, or a single character.


@functools.lru_cache(maxsize=200_000)
def _word_terms(word: str) -> tuple[str, ...]:
    if word in _STOP:
        return ()
    if word.isdigit() or len(word) < _PREFIX_LENGTH:
        return (word, LOOSE + word)
    # The beginning finds other forms of the word in any language, and survives a later typo.
    return (_ENDING.sub("", word), LOOSE + word[:_PREFIX_LENGTH])


def terms(text: str) -> list[str]:
    text = _CAMEL_HUMP.sub(" ", text)
    if not text.isascii():
        text = unicodedata.normalize(
            "NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text))
        ).translate(_FOLD)
    found: list[str] = []
    for unspaced, word in _WORD.findall(text.casefold()):
        if word:
            found += _word_terms(word)
        else:  # With no spaces to go by, pairs of characters stand for words.
            found += [unspaced[index : index + 2] for index in range(len(unspaced) - 1)]
            found += [LOOSE + character for character in unspaced]
    return found
