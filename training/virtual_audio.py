from tools.virtual_audio import read_until, virtual_audio  # noqa: F401
