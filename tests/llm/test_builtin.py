import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from duplexlm.llm import builtin, choice


def test_the_time_and_the_date(monkeypatch):
    evening = datetime(2027, 2, 28, 23, 5, tzinfo=ZoneInfo("Europe/Berlin"))
    monkeypatch.setattr(builtin, "now", lambda: evening)
    assert builtin.clock() == "It is 11:05 PM."
    assert builtin.clock("Ohio", "America/New_York") == "It is 5:05 PM, New York time."
    assert builtin.clock("tokyo", "Europe/Rome") == "It is 7:05 AM, Tokyo time."
    assert builtin.clock("Oz", "../Oz") == "I don't know the time zone of Oz."
    assert builtin.date(0) == "Today is Sunday, February 28, 2027."
    assert builtin.date(1) == "Tomorrow is Monday, March 1, 2027."
    assert builtin.date(-7) == "7 days ago it was Sunday, February 21, 2027."


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("250 * 4", "250 times 4 is 1,000."),
        ("0.1 + 0.2", "0.1 plus 0.2 is 0.3."),
        ("60 - 10% of 60", "60 minus 10 percent of 60 is 54."),
        ("2 - 2", "2 minus 2 is 0."),
        ("1/3", "1 divided by 3 is about 0.3333."),
        ("sqrt(81)", "The square root of 81 is 9."),
        ("1 / 0", "I cannot work out 1 divided by 0."),
        ("9 ^ 9 ^ 9", "I cannot work out 9 to the power of 9 to the power of 9."),
        ("(1 + 2", "I cannot work out 1 plus 2."),
    ],
)
def test_arithmetic(expression, said):
    assert builtin.calculate(expression) == said


def test_timers_run_on_the_conversations_clock():
    timers = builtin.Timers()

    def order(action, **more):
        return timers.run(json.dumps({"action": action, **more}))

    assert (timers.due(10), order("cancel")) == ([], "No timer is running.")
    assert order("set", seconds=90) == "Timer set for 1 minute and 30 seconds."
    assert order("set", seconds=5) and order("cancel").endswith("timer for 5 seconds.")
    assert order("set", seconds=10**6).startswith("I can only")
    assert timers.due(99) == [] and order("left").endswith("has 1 second left.")
    assert timers.due(100) == ["Your timer for 1 minute and 30 seconds is up."]
    assert timers.due(10**7) == []


@pytest.mark.parametrize(
    ("language", "cores", "free_gb", "name", "why"),
    [
        ("en", 2, 32, "360M", "6 cores"),
        ("en", 8, 4, "360M", "8 GB free"),
        ("en", 8, 32, "1.7B", "8 cores"),
        ("de", 8, 32, "granite", "German"),
    ],
)
def test_auto_says_which_llm_and_why(monkeypatch, caplog, language, cores, free_gb, name, why):
    monkeypatch.setattr(choice, "usable_cores", lambda: cores)
    monkeypatch.setattr(choice, "free_bytes", lambda _: free_gb * 1e9)
    with caplog.at_level("INFO", "duplexlm"):
        chosen = choice.choose_llm(language, "cpu")
    assert name in chosen and f"LLM: {chosen}" in caplog.text and why in caplog.text
