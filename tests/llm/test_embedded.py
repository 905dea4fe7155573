import asyncio
import json
import re
from types import SimpleNamespace
from typing import Literal

import pytest
import torch

from duplexlm import DuplexError
from duplexlm.addressee.sentence import Sentence
from duplexlm.dialogue.history import History
from duplexlm.jobs import Ask, Result, Watch
from duplexlm.llm.builtin import Timers
from duplexlm.llm.embedded.calls import native_call
from duplexlm.llm.embedded.chat import EmbeddedLLM
from duplexlm.llm.embedded.decoder import KVCache
from duplexlm.llm.embedded.messages import for_template
from duplexlm.llm.embedded.skills import HOW_LONG, REFUSALS
from duplexlm.llm.prompt import speak_up_message, system_message
from duplexlm.llm.tools import tool_of


@pytest.fixture(scope="module")
def llm():
    return EmbeddedLLM("HuggingFaceTB/SmolLM2-135M-Instruct", torch.device("cpu"))


def ask(text, tools=()):
    return Ask([system_message(None), {"role": "user", "content": text}], tools)


def text_of(results):
    return "".join(result.text for result in results)


def test_it_answers_alike_whatever_its_cache_holds(llm):
    question = ask("What is the capital of France?")
    first = text_of(llm.run(question))
    abandoned = llm.run(ask("What is the best way to cook rice?"))
    next(result for result in abandoned if result.text)
    assert "Paris" in first
    assert text_of(llm.run(question)) == first


@pytest.mark.parametrize("heard", ["I confirm your table for", "Your table is booked."])
def test_only_an_answer_that_was_cut_trails_off(heard):
    job = ask("Book a table for Monday")
    job.messages.extend([{"role": "assistant", "content": heard}, ask("No, Tuesday").messages[1]])
    prompt = " ".join(for_template(message)["content"] for message in job.messages)
    assert prompt.count("...") == prompt.count("table for...") == heard.endswith("for")
    assert job.messages[2]["content"] == heard


def book(day: Literal["Friday", "Saturday"], people: int, note: str = "") -> None:
    """Book a table."""


def finished(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def script(monkeypatch, llm, text):
    """It writes `text` wherever a grammar lets it. Returns the prompts of its plain answers."""
    decoder, write, prompts = llm._decoder, KVCache.write, []

    def scripted(cache, prompt, grammar, most_tokens):
        for tokens in map(decoder.encode, text):
            matcher = decoder.matcher(grammar)
            if matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting():
                return tokens
        return (yield from write(cache, prompt, grammar, most_tokens))

    def answer(cache, prompt, *_):
        prompts.append(decoder.decode(prompt))
        yield Result(text="Plain.")

    monkeypatch.setattr(KVCache, "write", scripted)
    monkeypatch.setattr(llm, "_answer", answer)
    return prompts


def choose(monkeypatch, llm, skills):
    def chosen(request):
        yield from ()
        return skills.get(request, "chat")

    monkeypatch.setattr(llm._skills, "choose", chosen)


def talk(*lines, role=None, **more):
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(lines)]
    return Ask([system_message(role), *turns], **more)


def test_a_call_fits_its_schema_whatever_the_weights(llm):
    prompt, tools = llm._decoder.encode("Nonsense <tool_call>"), [tool_of(book).schema]
    del tools[0]["function"]["parameters"]["properties"]["note"]  # It could run on for ever.
    tools[0]["function"]["parameters"]["properties"]["people"] |= {"minimum": 1, "maximum": 9}
    call, _ = finished(native_call(llm._decoder, KVCache(llm._decoder), prompt, tools))
    assert (call.name, asyncio.run(tool_of(book).run(call.arguments))) == ("book", "Done.")


@pytest.mark.parametrize(
    ("said", "arguments", "text"),
    [
        ("Four of us on Friday.", [{"day": "Friday", "people": 4}], ""),
        ("A table on Friday.", [], "I still need to know: people."),
    ],
)
def test_a_value_that_nobody_said_never_reaches_a_tool(llm, monkeypatch, said, arguments, text):
    script(monkeypatch, llm, [' book {"', ' {"day": "Friday", "people": 4, "note": "vegan"}\n'])
    *_, result = llm.run(talk(said, tools=(tool_of(book).schema,)))
    assert ([json.loads(call.arguments) for call in result.calls], result.text) == (arguments, text)


def test_a_timer_is_confirmed_only_by_its_result(llm, monkeypatch):
    prompts = script(monkeypatch, llm, [" 1 hour 5 minutes\n"])
    job = talk("A timer.", HOW_LONG, "Just over an hour.")
    *_, result = llm.run(job)
    history = History(job.messages)
    history.add_calls(result.calls)[0]["content"] = Timers().run(result.calls[0].arguments)
    assert result.text == ""
    assert text_of(llm.run(Ask(history.messages))) == "Timer set for 1 hour and 5 minutes."
    history.add("user", "Good.")
    assert text_of(llm.run(Ask(history.messages))) == "Plain." and "builtin" not in prompts[0]


@pytest.mark.parametrize(
    ("skill", "role", "is_refused"),
    [("action", None, True), ("action", "You take orders.", False), ("weather", "Be nice.", True)],
)
def test_it_declines_only_what_its_role_cannot_cover(llm, monkeypatch, skill, role, is_refused):
    script(monkeypatch, llm, [])
    choose(monkeypatch, llm, {"Please.": skill})
    assert text_of(llm.run(talk("Please.", role=role))) == (
        REFUSALS[skill] if is_refused else "Plain."
    )


@pytest.mark.parametrize(("new", "is_used"), [("Tea for six.", True), ("Six.", False)])
def test_a_correction_is_worked_in_unless_that_loses_the_request(llm, monkeypatch, new, is_used):
    prompts = script(monkeypatch, llm, [f" {new}\n", " Tea, but No.\n"])
    monkeypatch.setattr(llm._skills, "may_be", lambda skill, *_, **__: skill == "amend")
    choose(monkeypatch, llm, {})
    said = text_of(llm.run(talk("Tea for two.", "Two teas.", "No, six.", role="Serve.")))
    assert (new in prompts[0], "No, six." in prompts[0]) == (is_used, not is_used)
    assert said == "Six, okay. " * is_used + "Plain."


def test_a_correction_invents_no_word_whatever_the_weights(llm):
    new, _ = finished(llm._corrections.corrected("Zorp the blit.", "No, glax.")) or ("", "")
    assert set(re.findall(r"\w+", new.lower())) <= {"zorp", "the", "blit", "no", "glax"}


@pytest.mark.parametrize(
    ("request_", "change", "swap", "corrected"),
    [
        ("Tea at 7:30.", "No 8:15", "7:30, but 8:15", ("Tea at 8:15.", "8:15")),
        ("Call my brother.", "No sister", "brother, but sister", ("Call my sister.", "sister")),
        ("Order a pizza.", "No thank you.", "pizza, but thank you", None),
    ],
)
def test_a_copied_request_gets_a_swap_of_like_things(
    llm, monkeypatch, request_, change, swap, corrected
):
    script(monkeypatch, llm, [f" {swap}.\n", f" {request_}\n"])
    assert finished(llm._corrections.corrected(request_, change)) == corrected


@pytest.mark.parametrize(("when", "said"), [("from now", "In 650 days"), ("back", "650 days ago")])
def test_a_date_lies_on_the_side_that_was_asked_for(llm, monkeypatch, when, said):
    script(monkeypatch, llm, [" 650 days ago\n", " in 650 days\n"][:: 1 if "now" in when else -1])
    assert finished(llm._skills.use("date", f"The date 650 days {when}?")).text.startswith(said)


@pytest.mark.parametrize(
    ("said", "skill"),
    [
        ("Let me know in 15 minutes.", "timer"),
        ("Let me know in 15 minutes please.", "timer"),
        ("Set an alarm for 9 minutes from now.", "timer"),
        ("Set an alarm for 6 am.", "action"),
        ("I'll be there in 15 minutes.", "chat"),
        ("Hang on, can you make it three?", "amend"),
    ],
)
def test_a_skill_is_proposed_without_its_usual_words(llm, said, skill):
    assert llm._skills.may_be(skill, said, margin=0.01)


def test_a_named_place_never_gets_the_local_time(llm, monkeypatch):
    script(monkeypatch, llm, [" no place\n", " Buenos Aires, Nowhere\n"])
    result = finished(llm._skills.use("clock", "What time is it in Buenos Aires?"))
    assert result.text.endswith("Buenos Aires time.")


def test_a_length_that_nobody_said_sets_no_timer(llm, monkeypatch):
    script(monkeypatch, llm, [" 20 minutes\n"])
    assert finished(llm._skills.use("timer", "Set a timer for")) == Result(text=HOW_LONG)


def test_a_length_in_digits_is_kept_whatever_the_weights(llm, monkeypatch):
    script(monkeypatch, llm, [" 0.5 seconds\n", " 5 hours\n", " 5 seconds\n"])
    (call,) = finished(llm._skills.use("timer", "Set a timer for 5 seconds.")).calls
    assert json.loads(call.arguments)["seconds"] == 5


def test_an_answer_that_loops_is_ended(llm):
    (word,) = llm._decoder.encode(" yes")

    def read(_):
        yield from ()
        return torch.zeros(len(llm._decoder.tokenizer)).index_fill(0, torch.tensor(word), 9)

    assert text_of(llm._answer(SimpleNamespace(read=read), [], [], [])).split() == ["yes"] * 3


def test_it_pleads_ignorance_only_if_it_was_not_told(llm, monkeypatch):
    script(monkeypatch, llm, [])
    choose(monkeypatch, llm, {"Who am I?": "memory"})
    assert text_of(llm.run(talk("Who am I?"))) == REFUSALS["memory"]
    assert text_of(llm.run(talk("I am Bo.\nWho am I?"))) == "Plain."


def test_a_fact_is_found_with_no_word_in_common(llm, monkeypatch):
    prompts = script(monkeypatch, llm, [])
    choose(monkeypatch, llm, {"What car have I got?": "memory"})
    earlier = ("It is raining.", "My vehicle is a Volvo.", "Soup is nice.")
    said = text_of(llm.run(talk("What car have I got?", earlier=earlier)))
    assert said == 'You said, "My vehicle is a Volvo."'
    text_of(llm.run(talk("What car have I got?", role="Be a pirate.", earlier=earlier)))
    assert [each in prompts[0] for each in earlier] == [False, True, False]


def test_a_fact_that_changed_is_quoted_with_its_change(llm, monkeypatch):
    choose(monkeypatch, llm, {"Where are my keys?": "memory"})
    earlier = ("My keys are in the hall.", "Soup is nice.", "My keys are in the car now")
    assert text_of(llm.run(talk("Where are my keys?", earlier=earlier))) == (
        'You said, "My keys are in the hall." And later, "My keys are in the car now."'
    )


def test_a_missing_model_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        DuplexError, match=r"nobody/nothing: could not be downloaded.*Check the name"
    ):
        EmbeddedLLM("nobody/nothing", torch.device("cpu"))


def test_its_own_answer_does_not_trail_off(llm):
    job = ask("Say hello")
    for _ in range(4):
        job.messages.extend([{"role": "assistant", "content": "Hello to"}, job.messages[1]])
    assert "..." not in text_of(llm.run(job))


def test_the_default_llm_corrects_a_plain_error_only_if_it_is_asked_to():
    llm = EmbeddedLLM("HuggingFaceTB/SmolLM2-360M-Instruct", torch.device("cpu"))

    def verdict(instruction, text, **reading):
        messages = [speak_up_message(instruction, None, "en"), {"role": "user", "content": text}]
        return text_of(
            llm.run(Ask(messages, (), Watch(instruction, (Sentence(text, **reading),)), "speak-up"))
        )

    corrects, warns = "Jump in if I get it wrong.", "Warn me of anything unsafe."
    assert verdict(corrects, "Bees make milk.") == "Wait, do you mean honey?"
    assert verdict(corrects, "Bees make honey.") == verdict(warns, "Bees make milk.") == "Fine"
    assert "dangerous" in verdict(warns, "Bees are all over me.", alarm=5)
