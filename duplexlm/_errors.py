class DuplexError(Exception):
    """A problem the user can fix. The message names the thing, the cause and the remedy."""


class PromptError(DuplexError):
    """One conversation's role or voice cannot be used. The model is none the worse."""


def gist(error: BaseException) -> str:
    """The first sentence of another library's error, to quote inside ours."""
    lines = str(error).strip().splitlines()
    return lines[0].split(". ")[0].rstrip(".") if lines else type(error).__name__
