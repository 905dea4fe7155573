from duplexlm.llm.embedded.messages import digest


def talk(*lines):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(lines)]


OLD = ("The van is green.", "Nice.", "It rains.", "Oh.", "Name a tree.", "The oak.")


def test_it_keeps_the_last_two_exchanges_alike_before_and_with_a_question():
    history = talk(*OLD, "How tall is the tallest?")
    assert digest(history, []) == history[2:]
    assert digest(history[:-1], []) == history[2:-1]


def test_an_older_fact_stands_beside_the_question_that_needs_it():
    asked = digest(talk(*OLD, "What colour is my boat?"), ["My boat is red."])[-1]["content"]
    assert asked == "My boat is red. What colour is my boat?"


def test_an_answer_that_it_has_repeated_is_not_shown_again():
    history = talk("Hi.", "Goodbye.", "Are you there?", "Goodbye.", "Who wrote Emma?")
    assert digest(history, []) == history[-1:]
