"""The error that users can fix themselves."""


class GlyphlineError(Exception):
    """Bad input. The message names the cause and the remedy, and needs no traceback."""
