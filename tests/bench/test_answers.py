import pytest

from duplexlm.bench.answers.marking import is_right, is_within
from duplexlm.bench.answers.prompts import Prompt, read_prompts
from duplexlm.bench.answers.suite import corrections, tabulate_answers
from duplexlm.bench.probe import ProbeOutcome
from duplexlm.bench.scoring import Trial


@pytest.mark.parametrize(
    ("kind", "wanted", "answer", "right"),
    [
        ("NQ-open", "the Beatles", "It was sung by Beatles, I think.", True),
        ("NQ-open", "Rome", "It is in Romeo and Juliet.", False),
        ("NQ-open", "7", "There are seven.", True),
        ("GSM8K", "1,200", "So she has $1,200.", True),
        ("GSM8K", "12", "12 and 3 make 15.", False),
        ("GSM8K", "12", "", False),
    ],
)
def test_marking(kind, wanted, answer, right):
    question = Prompt(kind=kind, id="", text="", voice="", speech=[], answers=[wanted])
    assert is_right(answer, question) == right


def test_a_history_with_unheard_words_fails():
    assert is_within("One two", "Okay. One One two")
    assert not is_within("One two three", "Okay. One two")


def test_every_correction_has_its_control():
    probes = corrections(None)
    controls = [probe.id for probe in probes if probe.set == "control"]
    for when in ("waiting", "speaking"):
        fixes = [read_prompts()[probe.id] for probe in probes if probe.set == when]
        assert sorted(fix.control for fix in fixes) == sorted(controls)
    assert len(set(controls)) >= 20


def test_confusion_accuracy_and_word_error():
    def asked(heard, fault, spoken):
        marks = {"hard query": not fault, "spoken": spoken, "typed": True}
        trials = [Trial(moment=m, origin="", passed=p, fault=fault) for m, p in marks.items()]
        texts = [{"text": "who wrote emma", "heard": heard}]
        place = {"system": "m", "line": "", "scene": "", "set": "NQ-open", "recording": None}
        return ProbeOutcome(**place, trials=trials, texts=texts, errors=[])

    tables = tabulate_answers([asked("Who wrote Emma?", None, True), asked("Who?", "kept", False)])
    found = {k: (row["m"].count, row["m"].of) for t in tables for k, row in t.rows.items()}
    assert found["Hard queries: delegated"] == found["Hard queries: kept"] == (1, 2)
    assert found["Hard queries: no reply"] == (0, 2)
    assert found["NQ-open: accuracy kept"] == (1, 2)
    assert found["NQ-open: recogniser's word error"] == (2, 6)
