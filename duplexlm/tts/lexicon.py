"""Look words up in gruut's lexicons, which hold eSpeak's phonemes."""

import shutil
import sqlite3
import threading
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import gruut

from duplexlm._files import atomic, cache_folder


def look_up(text: str, language: str) -> list[tuple[str, str]]:
    """Each spoken part of the text, with its phonemes. Those of a new word are guessed."""
    processor = _processor(language, threading.get_ident())
    graph, root = processor(text, lang=language)
    sentences = processor.sentences(graph, root, pos=False)
    return [(p.text, "".join(p.phonemes or [])) for each in sentences for p in each if p.is_spoken]


@cache
def _processor(language: str, _thread: int) -> gruut.TextProcessor:
    """A connection to SQLite belongs to one thread."""
    processor = gruut.TextProcessor(default_lang=language, model_prefix="espeak")
    lexicon: Any = processor.get_settings(language).lookup_phonemes
    lexicon.db_path = _indexed(lexicon.db_path, language)
    return processor


def _indexed(database: Path, language: str) -> Path:
    """As it is installed, each new word would read the whole table."""
    path = cache_folder() / f"lexicon-{language}-{database.stat().st_size}.db"
    try:
        if not path.exists():
            with atomic(path) as partial:
                shutil.copyfile(database, partial)
                with closing(sqlite3.connect(partial)) as connection:
                    connection.execute("CREATE INDEX by_word ON word_phonemes (word)")
    except (OSError, sqlite3.Error):
        return database
    return path
