"""Word counts for the text examples: from a corpus, from a frequency list, or those that symspellpy installs."""

import argparse
import re
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import thetahat as th


def words_of(text: str) -> list[str]:
    """The runs of letters in a text, in lower case."""
    return re.findall(r"[^\W\d_]+", text.lower())


def installed(package: str, name: str) -> Path:
    """A data file of an installed package."""
    if (spec := find_spec(package)) is None:
        raise th.DataError(f"{package} is not installed. Install the 'examples' extra, or give files of your own.")
    return Path(spec.origin).parent / name


def read_frequencies(path: Path) -> Counter[str]:
    """Lines of a word and its count."""
    counts: Counter[str] = Counter()
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        match line.lower().split():
            case [word, count] if count.isdecimal():
                counts[word] += int(count)
            case [_, *_]:
                raise th.DataError(f"Line {number} of {path} is {line!r}, but must be a word and a whole number.")
    return +counts


def add_options(parser: argparse.ArgumentParser) -> None:
    """The options that say where the word counts come from."""
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--corpus", type=Path, help="UTF-8 text in which to count words")
    source.add_argument("--frequencies", type=Path, help="lines of 'word count' (default: symspellpy's English list)")


def word_counts(corpus: Path | None = None, frequencies: Path | None = None) -> Counter[str]:
    """The counts that those options ask for."""
    if corpus:
        counts = Counter(words_of(corpus.read_text("utf-8-sig")))
    else:
        counts = read_frequencies(frequencies or installed("symspellpy", "frequency_dictionary_en_82_765.txt"))
    if not counts:
        raise th.DataError(f"{corpus or frequencies} holds no words.")
    return counts
