import pytest
import torch

from duplexlm import DuplexError
from duplexlm.addressee.sentence import Sentence
from duplexlm.jobs import Ask, Watch
from duplexlm.llm.embedded.chat import EmbeddedLLM
from duplexlm.llm.embedded.messages import for_template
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


def test_a_model_that_cannot_call_tools_says_so(llm):
    def clock() -> str: ...

    with pytest.raises(DuplexError, match="cannot call tools"):
        next(llm.run(ask("What time is it?", (tool_of(clock).schema,))))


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
