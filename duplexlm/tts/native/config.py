"""A voice's shape, language and pace, as saved beside its weights."""

from dataclasses import dataclass, field
from typing import Literal

from duplexlm._checked import Checked


@dataclass(frozen=True, kw_only=True)
class VoiceConfig(Checked):
    language: str = "en"
    # Letters need nothing outside the corpus. Phonemes need eSpeak, except in English.
    spelling: Literal["letters", "phonemes"] = "letters"
    symbols: str = ""  # that it can say; the trainer finds them in the corpus
    unit_width: int = 256
    plan_width: int = 384
    depth_width: int = 512
    pace: float = 1.0  # 2 is twice as fast as the corpus
    speakers: list = field(default_factory=list)  # their names, the default first; or none for one

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.5 <= self.pace <= 2:
            raise ValueError(f"`pace` must be from 0.5 to 2, not {self.pace}")
        names = self.speakers
        if not all(isinstance(name, str) and name for name in names) or len({*names}) < len(names):
            raise ValueError(f"`speakers` must be a list of different names, not {names}")
