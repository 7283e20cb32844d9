"""The line that Temporal's UI shows for a run."""


def plain_summary(text: str) -> str:
    """Return text as a summary. The UI reads one as Markdown, and takes 200 bytes of it."""
    words = " ".join(text[:400].replace("`", "'").split())
    return f"`{words.encode()[:190].decode(errors='ignore')}`"
