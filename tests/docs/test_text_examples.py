import importlib
import itertools
import random
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def test_the_keyboard_decides_without_any_pairs(load):
    ranked = load("spelling").Corrector({"threw": 20, "throw": 10, "banana": 99}).candidates("thriw")
    assert [word for word, _ in ranked] == ["throw", "threw"]
    assert sum(chance for _, chance in ranked) == pytest.approx(1)


def test_pairs_overrule_the_keyboard(load):
    corrector = load("spelling").Corrector({"threw": 10, "throw": 10}, [("criw", "crew"), ("driw", "drew")] * 50)
    assert corrector.candidates("thriw")[0][0] == "threw"
    assert corrector.candidates("throw")[0][0] == "throw"
    assert corrector.candidates("zzzzzzzzz") == corrector.candidates("") == []


def test_distances_match_symspell(load):
    from symspellpy.editdistance import DistanceAlgorithm, EditDistance

    spelling, rng = load("spelling"), random.Random(0)
    words = sorted({"".join(rng.choices("abcé", k=rng.randint(1, 7))) for _ in range(80)})
    corrector, peer = spelling.Corrector(dict.fromkeys(words, 1)), EditDistance(DistanceAlgorithm.DAMERAU_OSA)
    for typed in words:
        ours = spelling.distances(np.array([*map(ord, typed)]), corrector.letters, corrector.lengths)
        assert list(ours) == [peer.compare(typed, word, 99) for word in words]


def test_the_channel_beats_the_nearest_edit_on_held_out_words(load):
    spelling = load("spelling")
    pairs = spelling.read_pairs(None)
    train, test = spelling.split(pairs)
    assert not {word for _, word in train} & {word for _, word in test}
    errors = spelling.measure(load("corpus").word_counts(), pairs[::5], 120)
    assert errors["noisy channel"] < errors["nearest edit, then most frequent"]


def test_the_best_readings_match_every_split_tried(load):
    segmenter, text = load("segmenting").Segmenter({"a": 9, "ab": 5, "ba": 7, "bab": 2, "b": 1}), "ababbabx"
    splits = [
        "".join(map("".join, zip(("", *gaps), text, strict=True))) for gaps in itertools.product(("", " "), repeat=7)
    ]
    scores = sorted((sum(map(segmenter.log_prior, split.split())) for split in splits), reverse=True)
    readings = segmenter.readings(text, 5)
    assert list(readings.values()) == pytest.approx(scores[:5])
    assert [sum(map(segmenter.log_prior, reading.split())) for reading in readings] == pytest.approx(scores[:5])
    assert segmenter.segment("") == []


def test_the_prior_decides_between_two_readings(load):
    segmenter, counts = load("segmenting").Segmenter, {"now": 50, "here": 50, "the": 900}
    assert segmenter(counts | {"nowhere": 1}).segment("nowhere") == ["now", "here"]
    assert segmenter(counts | {"nowhere": 9}).segment("nowhere") == ["nowhere"]


def test_both_run_on_a_corpus_of_ones_own(load, tmp_path, capsys):
    book, pairs = tmp_path / "book.txt", tmp_path / "pairs.txt"
    book.write_text("Über den Fluss, über das Feld.", "utf-8")
    pairs.write_text("flus->fluss\n", "utf-8")
    load("spelling").main(["--corpus", str(book), "--pairs", str(pairs), "Felt"])
    load("segmenting").main(["--corpus", str(book), "überdasfeld"])
    printed = capsys.readouterr().out
    assert "felt: feld" in printed and "über das feld" in printed
    with pytest.raises(SystemExit):
        load("segmenting").main(["--frequencies", str(book)])
    assert "Line 1" in capsys.readouterr().err
