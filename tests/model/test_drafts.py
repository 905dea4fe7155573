import pytest

from duplexlm.addressee.reader import TurnReader
from duplexlm.model.drafts import PhraseWriter
from duplexlm.model.moves import fitted_prompt, stock_prompt
from duplexlm.model.source import locate
from duplexlm.train.exchanges import FITTED, Exchange, fits_lead_ins, mix, read_exchanges
from training.mini import wording


@pytest.fixture(scope="module")
def drafts():
    writer = PhraseWriter(locate("mini"))
    return lambda prompt, count: {writer.write(*prompt, n, ()) for n in range(count)}


@pytest.fixture(scope="module")
def meaning():
    return TurnReader(locate("mini")).meaning


@pytest.mark.parametrize(
    ("kind", "taught"),
    [("opener", wording.OPENERS), ("lead-in", wording.LEAD_INS), ("filler", wording.FILLERS)],
)
def test_its_own_phrases_come_out_whole_and_varied(drafts, kind, taught):
    said = drafts(stock_prompt(kind), 60)
    assert said <= set(taught) and len(said) > 3


@pytest.mark.parametrize(
    ("turn", "kind"),
    [
        ("What is 17 times 23?", "sum"),
        ("Who wrote Hamlet?", "fact"),
        ("Book a table for two on Friday.", "action"),
        ("Where is my order?", "status"),
        ("My dog died yesterday.", "statement"),
    ],
)
def test_a_lead_in_suits_the_turn(drafts, meaning, turn, kind):
    assert drafts(fitted_prompt(turn, meaning(turn)), 8) <= set(wording.FITTED_LEAD_INS[kind])


@pytest.mark.parametrize(("lead_in", "is_kept"), [("Hold on.", True), ("Bear with us.", False)])
def test_a_corpus_with_lead_ins_of_its_own_replaces_the_fitted_ones(lead_in, is_kept):
    fitted = next(
        e for e in read_exchanges(locate("mini") / "exchanges.jsonl.gz") if e.kind == FITTED
    )
    inherited = [fitted, Exchange(kind="lead-in", agent="Hold on.")]
    assert fits_lead_ins(mix(inherited, [], [], [], {"lead-in": [lead_in]})) == is_kept
