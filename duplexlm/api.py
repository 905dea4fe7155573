from duplexlm.dialogue.conversation import Conversation
from duplexlm.dialogue.model import Model

__all__ = ["Conversation", "Model"]
