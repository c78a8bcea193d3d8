"""Texts to packed tokens, quickly."""

import json
import logging
import re
import tempfile
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain, filterfalse, repeat
from operator import contains
from pathlib import Path
from typing import Any

import numpy as np
import tokie
import torch
from tokenizers import models, normalizers, pre_tokenizers

from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.normalizing import QUOTE_MARKERS, may_quote_mail, split_normalizer

logger = logging.getLogger(__name__)

_CHUNK_TEXTS = 20_000


def _tokie_is_tested_on(backend: Any) -> bool:
    normalizer = split_normalizer(backend)[1]
    if isinstance(backend.model, models.WordPiece):
        return isinstance(normalizer, normalizers.BertNormalizer) and isinstance(
            backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer
        )
    return isinstance(backend.model, models.Unigram) and isinstance(normalizer, normalizers.Precompiled)


class PackingTokenizer:
    """Gives the ids of a transformers tokenizer, through tokie (10 to 20 times faster) wherever the two agree.

    They differ on some rare characters, such as the newest emoji. So each character is tried on both when it first
    appears, and a text that holds a disputed one goes to the transformers tokenizer, as does a quoted email.
    tokie runs only the encoder's own normalizer; what our steps do to each character is learned and done here.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.quick: Any = None
        self.tried: set[str] = set()
        self.disputed: set[str] = set()
        self.rewrites: dict[str, str] = {}
        self.rewritten = re.compile("(?!)")
        if _tokie_is_tested_on(tokenizer.backend_tokenizer):
            self.steps = normalizers.Sequence(split_normalizer(self._backend())[0])
            self.lowers = self.steps.normalize_str("A") == "a"
            self.marks_quotes = QUOTE_MARKERS[0] in self.steps.normalize_str("> a")
            try:
                with tempfile.TemporaryDirectory() as folder:  # tokie reads only files
                    path = Path(folder) / "tokenizer.json"
                    path.write_text(self._without_our_steps(), "utf-8")
                    self.quick = tokie.Tokenizer.from_json(str(path))
            except OSError as error:
                logger.warning(f"Tokenizing will be slower, as no temporary file can be written ({error}). Set TMPDIR.")
                return
            self._try(set(map(chr, range(128))))
            self.disputed -= {">"}  # only at the start of a line, which `may_quote_mail` finds
            self.disputed_ascii = list(self.disputed)
            self.disputes_blanks = len(self._quickly([" "]).ids) != len(self._exactly([" "]).ids)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.tokenizer,)  # tokie's tokenizer cannot be pickled

    def __call__(self, texts: list[str]) -> Packed:
        if len(texts) <= _CHUNK_TEXTS:
            return self._encode(texts)
        return Packed.join([self._encode(texts[at : at + _CHUNK_TEXTS]) for at in range(0, len(texts), _CHUNK_TEXTS)])

    def _encode(self, texts: list[str]) -> Packed:
        if self.quick is None:
            return self._exactly(texts)
        rows = self._disputed_rows(texts)  # first, as it also learns the rewrites of new characters
        tokens = self._quickly(texts)
        if not rows:
            return tokens
        redone, order = self._exactly([texts[row] for row in rows]), torch.arange(len(texts))
        order[rows] = len(texts) + torch.arange(len(rows))
        return Packed.join([tokens, redone]).take(order)

    def _disputed_rows(self, texts: list[str]) -> list[int]:
        foreign = set("".join(filterfalse(str.isascii, texts)))
        self._try(foreign - self.tried)
        found = foreign & self.disputed
        found.update(mark for mark in self.disputed_ascii if any(map(contains, texts, repeat(mark))))
        quotes = self.marks_quotes and any(any(map(contains, texts, repeat(mark))) for mark in "\n>")
        if not (found or quotes or (self.disputes_blanks and any(map(str.isspace, texts)))):
            return []
        return [
            row
            for row, text in enumerate(texts)
            if text.isspace() or (found and not found.isdisjoint(text)) or (quotes and may_quote_mail(text))
        ]

    def _try(self, characters: set[str]) -> None:
        if not characters:
            return
        rewrites = {mark: self.steps.normalize_str(mark) for mark in characters if not mark.isascii()}
        if rewrites := {mark: new for mark, new in rewrites.items() if new != mark}:
            self.rewrites |= rewrites
            self.rewritten = re.compile(f"[{''.join(self.rewrites)}]")
        probes = {f"ab{mark}cd": mark for mark in characters} | {
            mark: mark for mark in characters if not mark.isspace()
        }
        quick, exact = (
            tokens.ids.split(tokens.lengths.tolist()) for tokens in (self._quickly([*probes]), self._exactly([*probes]))
        )
        self.disputed |= {
            mark for mark, one, other in zip(probes.values(), quick, exact, strict=True) if not one.equal(other)
        }
        self.tried |= characters

    def _backend(self) -> Any:
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()  # a call through transformers leaves its settings behind
        backend.no_padding()
        return backend

    def _without_our_steps(self) -> str:
        stored = json.loads(self._backend().to_str())
        if len(self.steps):
            stored["normalizer"] = stored["normalizer"]["normalizers"][-1]
        stored["added_tokens"] = [token for token in stored["added_tokens"] if token["content"] not in QUOTE_MARKERS]
        return json.dumps(stored)

    def _exactly(self, texts: list[str]) -> Packed:
        return pack([encoding.ids for encoding in self._backend().encode_batch_fast(texts, add_special_tokens=False)])

    def _quickly(self, texts: list[str]) -> Packed:
        if self.rewrites:
            rewrite = partial(self.rewritten.sub, lambda found: self.rewrites[found[0]])
            texts = [text if text.isascii() else rewrite(text) for text in texts]
        texts = list(map(str.lower, texts)) if self.lowers else texts
        ids, lengths = self.quick.encode_batch_flat(texts, add_special_tokens=False)
        return Packed(torch.from_numpy(ids.astype(np.int64)), torch.from_numpy(lengths.astype(np.int64)))


def pack(rows: Sequence[Collection[int]]) -> Packed:
    ids = np.fromiter(chain.from_iterable(rows), dtype=np.int64)
    return Packed(torch.from_numpy(ids), torch.tensor([len(row) for row in rows], dtype=torch.long))
