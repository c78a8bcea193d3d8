"""The stated limits. Each is far above real use, so that passing it points to a wrong file or a wrong column."""

from hf_labelemb.models.errors import InputError

MAX_TEXT_CHARACTERS = 5_000_000
MAX_ROW_CHARACTERS = 16_000_000  # so also the longest cell of a text file
MAX_LABELS = 100_000  # of one task
MAX_TASKS = 1_000
MAX_TITLE_ROWS = 50  # above a header

# A packed file may grow to whichever of these two is larger. Real text packs about four to one.
MAX_UNPACKED_BYTES = 256_000_000
MAX_UNPACKED_RATIO = 500


def check_unpacked_size(source: str, packed: int, unpacked: int) -> None:
    limit = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * packed)
    if unpacked > limit:
        raise InputError(
            f"{source} unpacks to more than {limit:,} bytes, the limit for a file of its size. "
            "If it really is a table, unpack it or save it as CSV first."
        )


def row_too_long(place: str) -> InputError:
    return InputError(
        f"{place} is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Shorten it, save JSON with an object on each line, or check that this is the right file."
    )
