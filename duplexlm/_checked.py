from typing import Literal, get_args, get_origin


class Checked:
    """A config whose values must be of their declared types, and no number negative."""

    def __post_init__(self) -> None:
        for name, kind in type(self).__annotations__.items():
            value = getattr(self, name)
            if get_origin(kind) is Literal:
                fits, wanted = value in get_args(kind), " or ".join(get_args(kind))
            elif kind in (int, float):
                fits, wanted = (
                    isinstance(value, int | kind) and value >= 0,
                    f"a positive {kind.__name__}",
                )
            else:
                fits, wanted = isinstance(value, kind), getattr(kind, "__name__", "a table")
            if not fits:
                raise ValueError(f"`{name}` must be {wanted}, not {value!r}")
