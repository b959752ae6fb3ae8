"""A noisy-channel spelling corrector: P(word | typed) is proportional to P(word) P(typed | word).

    python examples/spelling.py thriw recieve
    python examples/spelling.py --corpus book.txt --pairs typos.txt wrod
    python examples/spelling.py --measure 2000

By default the words are symspellpy's English frequency list, and the misspellings are codespell's.
"""

import argparse
import math
import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

import corpus
import numpy as np

import thetahat as th

KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
KEYS = {key: (row, place + 0.4 * row) for row, keys in enumerate(KEYBOARD) for place, key in enumerate(keys)}
STRENGTH = 200  # of a prior, in letters typed
TYPO_RATE = 0.01  # the share of words that are mistyped
POWER = 0.75  # of a word's count, as its prior: rare words are misspelled more often than common ones
MOST_EDITS, MOST_CANDIDATES, LONGEST = 3, 30, 40

# What can happen at a letter: (kind, the letter that is typed in its place or before it).
Slip = tuple[str, str]
KEEP, DROP, SWAP = ("keep", ""), ("drop", ""), ("swap", "")


def closeness(key: str, other: str) -> float:
    """How readily a finger that aims for one key hits another."""
    near = key in KEYS and other in KEYS and math.dist(KEYS[key], KEYS[other]) < 1.3
    return 1.0 if near or key == other else 0.05


def keyboard_prior(letter: str, slip: Slip) -> float:
    """The chance of a slip before any misspelling has been seen."""
    kind, typed = slip
    if kind in ("replace", "add"):
        return 0.025 * closeness(letter, typed) / sum(closeness(letter, key) for key in KEYS)
    return {"keep": 0.91, "drop": 0.025, "swap": 0.015}[kind]


def moves(word: str, typed: str, i: int, j: int) -> Iterator[tuple[Slip, int, int]]:
    """Each slip that can follow once word[:i] has come out as typed[:j], and where it leads."""
    if i < len(word):
        if j < len(typed):
            yield KEEP if word[i] == typed[j] else ("replace", typed[j]), i + 1, j + 1
        yield DROP, i + 1, j
        if i + 1 < len(word) and word[i] != word[i + 1] and typed[j : j + 2] == word[i + 1] + word[i]:
            yield SWAP, i + 2, j + 2
    if j < len(typed) and i < len(word):
        yield ("add", typed[j]), i, j + 1


def contexts(word: str, i: int) -> tuple[str, ...]:
    """A letter alone, and then with more and more of its neighbours."""
    around = f"^^{word}$$"[i : i + 5]
    return around[2], around[1:3], around[1:4], around[1:5]


class Channel:
    """P(typed | word), letter by letter.

    The chance of a slip is the mean of a Dirichlet posterior. For a letter alone the prior is the keyboard's;
    for a letter among its neighbours, it is the estimate with one neighbour fewer.
    """

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.slips: dict[str, Counter[Slip]] = defaultdict(Counter)
        for typed, word in pairs:
            for i, slip in align(word + "$", typed + "$"):
                for context in contexts(word, i):
                    self.slips[context][slip] += 1
        self.chance = cache(self._chance)

    def _chance(self, widening: tuple[str, ...], slip: Slip) -> float:
        prior = self.chance(widening[:-1], slip) if len(widening) > 1 else keyboard_prior(widening[0], slip)
        seen = self.slips.get(widening[-1], Counter())
        return (seen[slip] + STRENGTH * prior) / (seen.total() + STRENGTH)

    def likelihood(self, typed: str, word: str) -> float:
        """The chance that the word comes out this way, added over all the slips that would do it."""
        if typed == word:
            return 1 - TYPO_RATE
        around = [contexts(word, i) for i in range(len(word) + 1)]
        word, typed, reach = word + "$", typed + "$", defaultdict(float, {(0, 0): 1.0})
        for i in range(len(word)):
            for j in range(max(i - MOST_EDITS, 0), min(i + MOST_EDITS + 1, len(typed))):
                for slip, *after in moves(word, typed, i, j):
                    reach[tuple(after)] += reach[i, j] * self.chance(around[i], slip)
        # The pairs are all misspellings, so this is conditional on some slip.
        flawless = math.prod(self.chance(widening, KEEP) for widening in around)
        return TYPO_RATE * reach[len(word), len(typed)] / (1 - flawless)


def align(word: str, typed: str) -> list[tuple[int, Slip]]:
    """The fewest slips that turn a word into what was typed, each with its letter's place."""
    paths, reached = [(0, 0, [])], set()
    while True:
        further = []
        for i, j, path in paths:
            same = i
            while i < len(word) and j < len(typed) and word[i] == typed[j]:
                i, j = i + 1, j + 1
            path = path + [(k, KEEP) for k in range(same, i)]
            if (i, j) == (len(word), len(typed)):
                return path
            if (i, j) not in reached and j < len(typed):
                reached.add((i, j))
                further += [(*after, [*path, (i, slip)]) for slip, *after in moves(word, typed, i, j)]
        paths = further


class Corrector:
    """A word prior and a channel."""

    def __init__(self, counts: Mapping[str, int], pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.counts, self.channel = counts, Channel(pairs)
        self.words = [word for word in counts if len(word) <= LONGEST]
        self.letters = np.array(self.words, f"U{LONGEST}").view(np.uint32).reshape(-1, LONGEST)
        self.lengths, self.bags = (self.letters > 0).sum(axis=1), bags(self.letters)

    def nearby(self, typed: str) -> list[str]:
        """The words within a few edits: the nearest first and, among those, the most frequent."""
        if not 0 < len(typed) <= LONGEST:
            return []
        letters = np.array([ord(letter) for letter in typed])
        # An edit brings in at most one letter and takes out at most one, which rules out most words at once.
        rows = np.flatnonzero(
            (np.bitwise_count(self.bags & ~bags(letters)) <= MOST_EDITS)
            & (np.bitwise_count(~self.bags & bags(letters)) <= MOST_EDITS)
            & (np.abs(self.lengths - len(typed)) <= MOST_EDITS)
        )
        edits = distances(letters, self.letters[rows, : len(typed) + MOST_EDITS], self.lengths[rows])
        near = {
            self.words[row]: n for row, n in zip(rows[edits <= MOST_EDITS], edits[edits <= MOST_EDITS], strict=True)
        }
        return sorted(near, key=lambda word: (near[word], -self.counts[word]))[:MOST_CANDIDATES]

    def candidates(self, typed: str) -> list[tuple[str, float]]:
        """The words that may have been meant, with their posterior probabilities, best first."""
        if not (words := self.nearby(typed)):
            return []
        prior = {word: self.counts[word] ** POWER for word in words}
        likelihood = {word: self.channel.likelihood(typed, word) for word in words}
        return th.bayes(prior, likelihood, normalise=True).ranked()


def bags(letters: np.ndarray) -> np.ndarray:
    """The letters that each word holds, as bits."""
    return np.bitwise_or.reduce((letters > 0).astype(np.uint32) << (letters % 32).astype(np.uint32), axis=-1)


def distances(typed: np.ndarray, words: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The edits (add, drop, replace, swap) between one word and each of many."""
    steps = np.arange(words.shape[1] + 1, dtype=np.int8)[:, None]
    before = last = steps + np.zeros(len(words), np.int8)
    for i, letter in enumerate(typed):
        same, row = letter == words.T, last + 1
        row[1:] = np.minimum(row[1:], last[:-1] + ~same)
        if i:
            swapped = same[:-1] & (words.T[1:] == typed[i - 1])
            row[2:] = np.where(swapped, np.minimum(row[2:], before[:-2] + 1), row[2:])
        before, last = last, np.minimum.accumulate(row - steps) + steps
    return last[lengths, np.arange(len(words))]


def read_pairs(path: Path | None) -> list[tuple[str, str]]:
    """Lines of 'misspelling->word' or 'misspelling word', less those that are not just two runs of letters."""
    text = (path or corpus.installed("codespell_lib", "data/dictionary.txt")).read_text("utf-8-sig")
    lines = (line.lower().replace("->", " ").split() for line in text.splitlines())
    pairs = [tuple(line) for line in lines if len(line) == 2 and all(w.isalpha() and len(w) <= LONGEST for w in line)]
    if not pairs:
        raise th.DataError(f"{path} holds no line of the form 'misspelling->word'.")
    return pairs


def split(pairs: Iterable[tuple[str, str]]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Pairs to train on and to test on, with a fifth of the words, and all their misspellings, held out."""
    held: dict[bool, list[tuple[str, str]]] = {False: [], True: []}
    for typed, word in pairs:
        held[zlib.crc32(word.encode()) % 5 == 0].append((typed, word))
    return held[False], held[True]


def measure(counts: Mapping[str, int], pairs: list[tuple[str, str]], size: int) -> Counter[str]:
    """How often each rule is wrong, on held-out misspellings of words in the list."""
    train, test = split(pairs)
    test = [(typed, word) for typed, word in test if word in counts and typed not in counts]
    corrector, result = Corrector(counts, train), Counter(trained=len(train))
    for typed, word in random.Random(0).sample(test, min(size, len(test))):
        result["tested"] += 1
        result["nearest edit, then most frequent"] += corrector.nearby(typed)[:1] != [word]
        result["noisy channel"] += [best for best, _ in corrector.candidates(typed)[:1]] != [word]
    return result


def main(arguments: list[str] | None = None) -> None:
    """Correct the words on the command line, or measure the corrector."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=["thriw"])
    corpus.add_options(parser)
    parser.add_argument("--pairs", type=Path, help="lines of 'misspelling->word' (default: codespell's dictionary)")
    parser.add_argument("--measure", type=int, metavar="N", help="count the errors on N held-out misspellings")
    options = parser.parse_args(arguments)
    try:
        counts, pairs = corpus.word_counts(options.corpus, options.frequencies), read_pairs(options.pairs)
    except (OSError, UnicodeError, th.DataError) as error:
        parser.error(str(error))
    if options.measure is not None:
        result = measure(counts, pairs, max(options.measure, 0))
        trained, tested = result.pop("trained"), result.pop("tested", 0)
        print(f"Trained on {trained:,} misspellings; tested on {tested:,}, of other words.")
        for rule, errors in result.items():
            print(f"{rule}: {errors:,} wrong ({errors / tested:.1%})")
        return
    corrector = Corrector(counts, pairs)
    for typed in corpus.words_of(" ".join(options.words)):
        listed = ", ".join(f"{word} {chance:.3f}" for word, chance in corrector.candidates(typed)[:5])
        print(f"{typed}: {listed or 'no word is near'}")


if __name__ == "__main__":
    main()
