"""Ask the LLM, while the user talks on, whether what they said calls for cutting in."""

import re

from duplexlm.addressee.sentence import Sentence
from duplexlm.jobs import Ask, Job, Message, Prime, Result, Watch
from duplexlm.llm.prompt import CUTS_IN, speak_up_message

_MOST_SENTENCES = 4  # that wait for a slow LLM. A warning about older ones would come too late.


class SpeakUpCheck:
    def __init__(self, language: str) -> None:
        self._language = language
        self._system: Message | None = None
        self._unread: list[Sentence] = []
        self.job: Job | None = None
        self._instruction = self._written = self._warning = ""

    def instruct(self, speak_up: str | None, role: str | None) -> None:
        system = speak_up_message(speak_up, role, self._language) if speak_up else None
        if system != self._system:
            self._system, self._instruction, self._unread = system, speak_up or "", []
            self.job = Prime([system], watch=self._watch(), mode="speak-up") if system else None

    def hear(self, sentences: list[Sentence]) -> None:
        if self._system:
            self._unread = (self._unread + sentences)[-_MOST_SENTENCES:]
            self._ask()

    def receive(self, result: Result) -> None:
        self._written += result.text
        if result.done:
            written, self._written, self.job = self._written.strip(), "", None
            if verdict := re.match(rf"\W*{CUTS_IN}\b\W*", written, re.IGNORECASE):
                self._warning = written if self._language == "en" else written[verdict.end() :]
            self._ask()

    def take_warning(self) -> str:
        warning, self._warning = self._warning, ""
        return warning

    def _ask(self) -> None:
        if self._system and self._unread and not self.job:
            said = {"role": "user", "content": " ".join(each.text for each in self._unread)}
            self.job = Ask([self._system, said], watch=self._watch(), mode="speak-up")
            self._unread, self._written = [], ""

    def _watch(self) -> Watch | None:
        return Watch(self._instruction, tuple(self._unread)) if self._language == "en" else None
