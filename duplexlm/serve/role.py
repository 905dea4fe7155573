from duplexlm.serve.settings import TEXT_LETTERS


class Role:
    """The LLM's instructions, and the latest of the notes that a client has added since."""

    def __init__(self, instructions: str | None) -> None:
        self.instructions, self._notes = instructions, list[str]()

    def add(self, note: str) -> None:
        self._notes.append(note[:TEXT_LETTERS])
        while sum(len(each) + 1 for each in self._notes) > TEXT_LETTERS + 1:
            del self._notes[0]

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.instructions, *self._notes]))
