import sys
from pathlib import Path


def python_command(module: str, function: str, *arguments: str) -> list[str]:
    """A command that calls one of our functions in a fresh interpreter.

    `multiprocessing` would run the user's script again unless it guards its main code.
    """
    code = f"import sys; sys.path.append(sys.argv[1]); from {module} import {function} as call; "
    package_parent = str(Path(__file__).parents[1])
    return [sys.executable, "-P", "-c", code + "call(*sys.argv[2:])", package_parent, *arguments]
