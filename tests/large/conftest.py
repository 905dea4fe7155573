import pytest
from safetensors.torch import load_file, save_file

from duplexlm.codec.kyutai import as_original
from duplexlm.codec.weights import weights_path
from duplexlm.model import kyutai


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """In the older naming, with a Mimi of its own that is half as loud as the usual one."""
    from tests.large import oracle

    lm, config = oracle.new_lm()
    folder = oracle.write(
        tmp_path_factory.mktemp("moshi"), oracle.older_names(lm.state_dict()), config
    )
    mimi = load_file(weights_path())
    for kind in ("weight", "bias"):
        mimi[f"decoder.layers.14.conv.{kind}"] = mimi[f"decoder.layers.14.conv.{kind}"] / 2
    save_file(as_original(mimi), folder / kyutai.MIMI)
    return folder
