"""What a model's tokenizer does to a text before the encoder's own rules. It is saved in tokenizer.json."""

import re
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers

# Phones and word processors curl quotation marks, which must not change an answer.
_QUOTATION_MARKS = {"‘": "'", "’": "'", "“": '"', "”": '"'}
_SYMBOL = r"[\p{So}\x{1F000}-\x{1FAFF}\x{FE0F}\x{20E3}]"

# Signs from critical editions, which texts hardly ever hold. BERT's rules would drop private-use characters.
QUOTE_MARKERS = ("⸄", "⸅")
_QUOTE_SIGN = r"(?<![^\n])[ \t]*>"
# "On 3 May 2026, Ana wrote:" in any language. Without > lines after it, it must hold both a date and a sender.
_ATTRIBUTION = r"(?=[^\n]{0,200}(?:\d:\d\d|@|\b20\d\d\b))[^\n]{1,200}:[ \t\r]*"
_SIGNED_ATTRIBUTION = r"(?:(?=[^\n]{0,200}\d)(?=[^\n]{0,200}@)[^\n]{1,200}|On [^\n]{1,200} wrote):[ \t\r]*"
_RULE = r"-{2,} ?\p{L}+[ '-]\p{L}[\p{L} ']{0,30}-{2,}[ \t\r]*\n"  # "-----Original Message-----"
_HEADER = r"\*?\p{L}{2,12} ?:"
_HEADERS = rf"{_HEADER}(?:[^\n]{{0,200}}@[^\n]{{0,200}}\n{_HEADER}[^\n]{{0,300}}\n|(?<=From:)[^\n]{{1,200}}\n){_HEADER}"
# Giving back part of a deep indent, one space at a time, would exceed the regex engine's limit on retries.
_OWN_LINE = r"(?>[ \t]*)(?!>)"
# True of every text in which the patterns above find something, and much quicker than they are.
_MAY_QUOTE = re.compile(r"\n[ \t]*(?:>|--|\*?\w{2,12} ?:)|:[ \t\r]*\n")


def straightened(text: str) -> str:
    """With the quotation marks of a plain keyboard."""
    for curly, straight in _QUOTATION_MARKS.items():
        text = text.replace(curly, straight)
    return text


def _put_first(backend: Tokenizer, steps: list[Any]) -> None:
    ours, theirs = split_normalizer(backend)
    backend.normalizer = normalizers.Sequence([*steps, *ours, theirs or normalizers.Sequence([])])


def split_normalizer(backend: Tokenizer) -> tuple[list[Any], Any]:
    """The steps that this module added, and the encoder's own normalizer, which always comes last."""
    whole = backend.normalizer
    steps = [whole[place] for place in range(len(whole))] if isinstance(whole, normalizers.Sequence) else []
    is_ours = any("‘" in str(step) for step in steps[:-1])
    return (steps[:-1], steps[-1]) if is_ours else ([], whole)


def tidy_characters(backend: Tokenizer, lowercase: bool) -> None:
    """Straighten quotation marks, keep an emoji from taking the word beside it, and lower the case if asked."""
    steps: list[Any] = [normalizers.Replace(*pair) for pair in _QUOTATION_MARKS.items()]
    if isinstance(backend.model, models.WordPiece):  # where one unknown character makes a whole word unknown
        known = "".join(sorted(token[2] for token in backend.get_vocab() if re.fullmatch(r"##[^\w\x00-\x7f]", token)))
        steps.append(normalizers.Replace(Regex(f"(?![{known} ]){_SYMBOL}"), " "))
    if lowercase and (backend.normalizer is None or backend.normalizer.normalize_str("A") != "a"):
        steps.append(normalizers.Lowercase())
    _put_first(backend, steps)


def mark_quoted_mail(backend: Tokenizer) -> list[int]:
    """Put a token before and after what an email quotes, and return the ids of the two.

    A line that starts with > is quoted, and so is all that follows the header of an earlier message. The line that
    says who wrote it is left out, or it would drown a short quoted request.
    """
    opens, closes = QUOTE_MARKERS
    # Each pattern consumes a character: tokenizers cannot keep the offsets of a text that grows at one of its ends.
    patterns = {
        rf"\n{_OWN_LINE}{_ATTRIBUTION}(?=\n\s*>)": "\n",
        rf"\n{_OWN_LINE}{_SIGNED_ATTRIBUTION}(?=\n\s*>)": "\n",
        rf"{_QUOTE_SIGN}[^\n]*\K\n": f" {closes}\n",
        rf"\n(?:{_OWN_LINE}(?:{_RULE}|{_SIGNED_ATTRIBUTION}(?=\n))|(?={_OWN_LINE}{_HEADERS}))": f"\n{opens} ",
        _QUOTE_SIGN: f"{opens} ",
    }
    _put_first(backend, [normalizers.Replace(Regex(pattern), content) for pattern, content in patterns.items()])
    backend.add_tokens([AddedToken(marker, normalized=True) for marker in QUOTE_MARKERS])
    return [backend.encode(marker, add_special_tokens=False).ids[0] for marker in QUOTE_MARKERS]


def may_quote_mail(text: str) -> bool:
    """False if `mark_quoted_mail` leaves the text as it is."""
    return text.lstrip(" \t")[:1] == ">" or ("\n" in text and _MAY_QUOTE.search(text) is not None)
