"""Test texts as they arrive in an inbox. Training never sees these lists."""

import random
import re
import string
from collections.abc import Callable

_SITES = ("https://example.com/orders/", "http://shop.example.org/t?id=", "www.example.net/help/", "https://t.co/")
_GREETINGS = ("Hi there,", "Hello team,", "Dear Sir or Madam,", "Good morning,", "Hey guys,", "To whom it may concern,")
_CLOSINGS = ("Thanks,", "Kind regards,", "Best wishes,", "Many thanks in advance,", "Cheers,", "Sincerely,")
_NAMES = ("John Smith", "Maria Gonzalez", "Priya Raman", "Tom O'Neill", "Wei Chen", "Fatima Haddad")
_FOOTERS = ("", "Sent from my iPhone", "Senior Buyer, Acme Ltd", "Tel. +44 20 7946 0958")
_EMOJI = "😡🙏😀👍😢🤔"
_LONG_WORD = re.compile(r"[^\W\d_]{6,}")


def _code(length: int, chance: random.Random, alphabet: str = string.ascii_uppercase) -> str:
    return "".join(chance.choices(alphabet + string.digits, k=length))


def code_and_url(text: str, chance: random.Random) -> str:
    url = chance.choice(_SITES) + _code(10, chance, string.ascii_letters)
    return f"{text} Ref #{_code(3, chance)}-{_code(7, chance)} {url}"


def greeting_and_signature(text: str, chance: random.Random) -> str:
    greeting, *signature = map(chance.choice, (_GREETINGS, _CLOSINGS, _NAMES, _FOOTERS))
    return "\n".join([greeting, "", text, "", *signature])


def emoji(text: str, chance: random.Random) -> str:
    return text.rstrip(string.punctuation + " ") + chance.choice(_EMOJI)


def _misspelled(text: str, chance: random.Random, mistype: Callable[[str], str]) -> str:
    """With two letters inside one long word passed through `mistype`."""
    if not (words := list(_LONG_WORD.finditer(text))):
        return text
    word = chance.choice(words)
    at = chance.randrange(word.start() + 1, word.end() - 2)
    return text[:at] + mistype(text[at : at + 2]) + text[at + 2 :]


def swapped_letters(text: str, chance: random.Random) -> str:
    return _misspelled(text, chance, lambda pair: pair[::-1])


def wrong_letter(text: str, chance: random.Random) -> str:
    return _misspelled(text, chance, lambda pair: pair[0] + chance.choice(string.ascii_lowercase))


VARIANTS = {
    each.__name__: each for each in (code_and_url, greeting_and_signature, emoji, swapped_letters, wrong_letter)
}


def messy(texts: list[str], variant: str) -> list[str]:
    chance = random.Random(0)
    return [VARIANTS[variant](text, chance) for text in texts]
