"""What the commands print. Words from users and LLMs are never read as markup or escapes."""

import json
import logging

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from duplexlm.dialogue.event import Event

_TOOL_LETTERS = 200

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def complain(message: str) -> None:
    for line in message.split("\n"):
        errors.print(f"duplexlm: {plain(line)}", style="red")


def progress_bar() -> Progress:
    # On one console, printed lines go above the bar instead of through it.
    return Progress(console=console if console.is_terminal else errors, redirect_stdout=False)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not record.name.startswith("duplexlm.dialogue"):  # Those are events' errors too.
            style = "yellow" if record.levelno >= logging.WARNING else "dim"
            errors.print("\n".join(map(plain, self.format(record).splitlines())), style=style)


class Transcript:
    """Prints the user's words as they come, and each of the model's turns once it is over."""

    def __init__(self) -> None:
        self.failed, self.partial = False, ""
        self._saying, self._since, self._delegated = "", 0.0, False

    @property
    def open_line(self) -> Text:
        if self.partial and not self._saying:
            return _line(None, "user", self.partial, "dim")
        line = _line(self._since, "model", self._saying, "cyan")
        return line.append("  [delegated]", "dim") if self._delegated else line

    def add(self, event: Event) -> None:
        self.partial = "" if event.user_text else event.user_partial or self.partial
        if event.error:
            self.failed = True
            complain(event.error)
        if event.user_text:
            heard = _line(None, "user", event.user_text, "green")
            is_overheard = event.overheard == event.user_text.strip()
            console.print(heard.append("  [not for it]" * is_overheard, "dim"))
        for setting, value in (event.settings or {}).items():
            console.print(_line(event.time, "set", f"{setting} = {value}", "yellow"))
        for call in event.tool_calls:
            what = f"({json.dumps(call['arguments'])})" if "arguments" in call else ""
            line = f"{call['name']}{what or ' -> ' + call['result']}"[:_TOOL_LETTERS]
            console.print(_line(event.time, "tool", line, "magenta"))
        if event.action == "silence":
            self.flush()
        elif not self._saying:
            self._since = event.time
        self._saying += event.text
        self._delegated |= event.delegate

    def flush(self) -> None:
        if self._saying:
            console.print(self.open_line)
        self._saying, self._delegated = "", False


def _line(time: float | None, speaker: str, words: str, colour: str) -> Text:
    stamp = "" if time is None else f"{time:.1f} s"
    return Text.assemble((f"{stamp:>9} ", "dim"), (f"{speaker:>5}: ", colour), plain(words.strip()))
