class Fault(Exception):
    """What is wrong with a file, and on which line, if it has lines."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


def shown(text: bytes) -> str:
    return repr(text.strip()[:60].decode(errors="replace"))
