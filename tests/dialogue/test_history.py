import pytest

from duplexlm.dialogue.history import History
from duplexlm.llm.recall import Recall
from tests.dialogue.rig import Rig, contents

CHATTER = "That is what my day was like, and so it goes on."


def test_the_role_and_an_old_fact_reach_the_llm_after_many_turns(tokenizer):
    rig = Rig(tokenizer)
    rig.requests.instruct("You are a vet.")
    for turn in ["My parrot is green.", "My bicycle is red.", *[CHATTER] * 60]:
        rig.answer(rig.turn(turn), "I see.")
        rig.play(8)
    request = rig.turn("What colour was my parrot?")
    system = request.messages[0]["content"]
    assert system.startswith("You are a vet.")
    assert system.endswith("earlier:\nMy parrot is green.")
    assert "green" not in " ".join(contents(request))


@pytest.mark.parametrize("line", [CHATTER, "今日はいい天気ですね。" * 10])
def test_talk_that_is_never_answered_stays_bounded_and_moves_on_in_steps(line):
    history, windows = History(), []
    for number in range(300):
        history.add("user", f"{number} {line}")
        (message,) = history.window()
        windows.append(message["content"])
    assert max(map(len, windows)) < 4500
    assert windows[-1].endswith(f"299 {line}")
    assert 1 < len({window.split()[0] for window in windows}) < 30


def test_recall_forgets_the_oldest_in_the_end():
    recall = Recall()
    recall.add("The code is purple.")
    assert recall.about("Which code?", in_view="") == ["The code is purple."]
    assert recall.about("Which code?", in_view="Yes. The code is purple.") == []
    for number in range(5000):
        recall.add(f"Number {number}.")
    assert recall.about("Which code?", in_view="") == []
