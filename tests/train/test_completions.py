import json

import numpy as np

from duplexlm.addressee.completion import Completion
from duplexlm.model.source import locate
from duplexlm.train.completions import CompletionReader, exchange_at
from duplexlm.train.floor import find_floor, spans_of
from duplexlm.train.prepared import Labels, Prepared, save_labels
from duplexlm.train.transcripts import AGENT, USER, read_transcript

ASKED = ["What is your phone number?", [0, 1.6], AGENT]
GROUPS = [["415", [2, 3.2], USER], ["555 0134.", [4, 5.6], USER]]
THANKS = ["Thank you, I have it.", [6.4, 8], AGENT]


def labels_of(tmp_path, alignments, **more):
    (path := tmp_path / "call.json").write_text(json.dumps({"alignments": alignments} | more))
    transcript = read_transcript(path)
    speech = {who: spans_of(transcript.words, who) for who in (AGENT, USER)}
    floor = find_floor(speech[AGENT], speech[USER])
    return Labels(transcript.words, speech, floor, [], transcript.partials)


def file_of(tmp_path, labels):
    save_labels(key := tmp_path.name, labels, 110, "")
    return CompletionReader(locate("mini")).file_of(Prepared(tmp_path, "", key, 0, 110, "", 3, 1))


def test_each_silence_is_read_from_the_words_before_it_and_the_question(tmp_path):
    readings = np.load(file_of(tmp_path, labels_of(tmp_path, [ASKED, *GROUPS, THANKS])))
    assert np.flatnonzero(readings.any(axis=1)).tolist() == [40, 70]
    assert readings[[40, 70], :4].argmax(1).tolist() == [Completion.DICTATING, Completion.FINISHED]
    assert readings[[40, 70], 4:8].tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]
    assert readings[40, 8] < 0.01 and readings[70, 8] > 0.3


def test_partials_take_the_place_of_the_aligned_words(tmp_path):
    partials = [["Four one five.", 3.2], ["415-555-0134", 5.6]]
    labels = labels_of(tmp_path, [ASKED, *GROUPS, THANKS], partials=partials)
    assert exchange_at(labels, 3.2) == (ASKED[0], "Four one five.")
    assert exchange_at(labels, 5.6) == (ASKED[0], "415-555-0134")


def test_a_call_without_the_users_words_has_no_readings(tmp_path):
    wordless = [["[speech]", span, USER] for _, span, _ in GROUPS]
    assert file_of(tmp_path, labels_of(tmp_path, [ASKED, *wordless, THANKS])) is None
