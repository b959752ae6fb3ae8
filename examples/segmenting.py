"""A word segmenter: the most probable way to split text that has no spaces.

    python examples/segmenting.py thetabledownthere
    python examples/segmenting.py --corpus book.txt itwasthebestoftimes

Every split gives the same letters once its spaces are gone, so each has a likelihood of one, and
the prior alone decides. By default the words are symspellpy's English frequency list.
"""

import argparse
import heapq
import math
from collections.abc import Mapping

import corpus

import thetahat as th

LONGEST = 30  # letters in a word that is not in the list


class Segmenter:
    """A prior over texts, in which each word is drawn on its own."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self.counts, self.total = counts, sum(counts.values())
        self.longest = max(LONGEST, *map(len, counts))
        self.alphabet = max(len(set("".join(counts))), 26)

    def log_prior(self, word: str) -> float:
        """A word's share of the corpus. An unseen one is as rare as a single sighting, and is spelled at random."""
        seen = self.counts.get(word)
        return (math.log(seen) if seen else -len(word) * math.log(self.alphabet)) - math.log(self.total)

    def readings(self, text: str, most: int = 2) -> dict[str, float]:
        """The most probable splits, best first, with their log priors.

        The best splits of a text end in some word, after one of the best splits of what comes before it.
        """
        # For each length of text: (log prior, where the last word starts, which split it follows there).
        best = [[(0.0, 0, 0)]]
        for end in range(1, len(text) + 1):
            options = (
                (score + self.log_prior(text[start:end]), start, rank)
                for start in range(max(end - self.longest, 0), end)
                for rank, (score, _, _) in enumerate(best[start])
            )
            best.append(heapq.nlargest(most, options))
        found = {}
        for rank, (score, _, _) in enumerate(best[-1]):
            words, end = [], len(text)
            while end:
                _, start, rank = best[end][rank]
                words.append(text[start:end])
                end = start
            found[" ".join(reversed(words))] = score
        return found

    def segment(self, text: str) -> list[str]:
        """The words of the most probable split."""
        return next(iter(self.readings(text, 1))).split()

    def weigh(self, text: str, most: int = 2) -> Mapping[str, float]:
        """Bayes' rule among the best few readings."""
        logs = self.readings(text, most)
        prior = {reading: math.exp(score - max(logs.values())) for reading, score in logs.items()}
        return th.bayes(prior, likelihood=dict.fromkeys(prior, 1.0), normalise=True)


def main(arguments: list[str] | None = None) -> None:
    """Split each text on the command line, and show how its two best readings compare."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", nargs="*", default=["thetabledownthere", "choosespain"])
    corpus.add_options(parser)
    options = parser.parse_args(arguments)
    try:
        segmenter = Segmenter(corpus.word_counts(options.corpus, options.frequencies))
    except (OSError, UnicodeError, th.DataError) as error:
        parser.error(str(error))
    for text in corpus.words_of(" ".join(options.texts)):
        print(f"{text}: {' '.join(segmenter.segment(text))}")
        for reading, chance in segmenter.weigh(text).items():
            priors = " x ".join(f"{math.exp(segmenter.log_prior(word)):.1e}" for word in reading.split())
            print(f"  {chance:.4f}  {reading}  (prior {priors})")


if __name__ == "__main__":
    main()
