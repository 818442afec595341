"""The error that users can mend themselves."""


class GlyphlineError(Exception):
    """Bad input. The message names the cause and the cure, and needs no traceback."""
