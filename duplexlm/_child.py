import sys
from pathlib import Path


def python_command(module: str, function: str, *arguments: str) -> list[str]:
    """A command that calls one of our functions in a fresh interpreter.

    `multiprocessing` would run the user's script again unless it guards its main code.
    """
    # Collecting garbage among the imports would only slow them down.
    code = (
        f"import gc, sys; sys.path.append(sys.argv[1]); gc.disable(); from {module} import "
        f"{function} as call; gc.freeze(); gc.enable(); call(*sys.argv[2:])"
    )
    package_parent = str(Path(__file__).parents[1])
    return [sys.executable, "-P", "-c", code, package_parent, *arguments]
