"""What checkpoints of config formats 1 and 2 need, and later ones do not."""

from duplexlm.model.policy_config import PolicyConfig


def as_three_endings(
    reading: tuple[float, ...], quiet_s: float, config: PolicyConfig
) -> tuple[float, ...]:
    """Their transformers never heard dictation, so it is passed off as something they know."""
    finished, unfinished, hold, dictating = reading[:4]
    if quiet_s >= config.dictation_pause_s:
        return finished + dictating, unfinished, hold
    share = config.dictation_hold
    return finished, unfinished + (1 - share) * dictating, hold + share * dictating
