"""Splits text, in any script, into search terms."""

import functools
import re
import unicodedata

_STOP_WORD_LIST = """
    a about all an and any are as at be been but by can could did do does for from had has have how i if in into is
    it its just like me my need of on or our please should so some tell than that the their them then there these
    they this to us want was we were what when where which who will with would you your
"""
_STOP_WORDS = frozenset(_STOP_WORD_LIST.split())
# Arabic and Persian keyboards type the same letters differently.
_ARABIC_VARIANTS = str.maketrans("\u064a\u0649\u0643\u0629", "\u06cc\u06cc\u06a9\u0647", "\u0640")
# These are accents, and the vowel marks of Hebrew and Arabic, which people often leave out.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670]")
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean do not reliably put spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Indic vowel signs are marks, which \w leaves out.
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:(?![{_UNSPACED}])[^\W\d_]|[\u0900-\u0963\u0971-\u0dff])+|\d+)")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ENGLISH_SUFFIX = re.compile(r"(?<=...)(?:ations?|ions?|ings?|ments?|ies|ied|ed|es|(?<!s)s|e|y)$")
_PREFIX_LENGTH = 4

# This marks a term that only suggests a match: a word's beginning, or a single character.
PARTIAL = "~"


@functools.lru_cache(maxsize=200_000)
def _word_terms(word: str) -> tuple[str, ...]:
    if word in _STOP_WORDS:
        return ()
    if word.isdigit() or len(word) < _PREFIX_LENGTH:
        return (word, PARTIAL + word)
    # The beginning finds other forms of the word in any language, and survives a later typo.
    return (_ENGLISH_SUFFIX.sub("", word), PARTIAL + word[:_PREFIX_LENGTH])


def terms(text: str) -> list[str]:
    text = _CAMEL_CASE_BOUNDARY.sub(" ", text)
    if not text.isascii():
        without_marks = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text))
        text = unicodedata.normalize("NFC", without_marks).translate(_ARABIC_VARIANTS)
    result: list[str] = []
    for unspaced, word in _WORD.findall(text.casefold()):
        if word:
            result += _word_terms(word)
        else:  # With no spaces to go by, pairs of characters stand for words.
            result += [unspaced[index : index + 2] for index in range(len(unspaced) - 1)]
            result += [PARTIAL + character for character in unspaced]
    return result
