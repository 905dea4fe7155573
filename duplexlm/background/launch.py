"""Start the background process. Nothing here needs PyTorch, so it can come before that import."""

import os
import subprocess

from duplexlm._child import python_command


def launch() -> subprocess.Popen[bytes]:
    """It imports its libraries, and then waits for a `Setup`."""
    return subprocess.Popen(
        python_command("duplexlm.background.worker", "main"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent to handle.
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
