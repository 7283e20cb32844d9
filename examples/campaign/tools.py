"""Publishes into the folder that CAMPAIGN_OUTBOX names. Put the call to your own CMS in its place."""

import os
from pathlib import Path

from comitia import ToolContext, tool


@tool(idempotent=True)
def publish_campaign(post: str, linkedin: str, newsletter: str, microblog: str, ctx: ToolContext) -> str:
    """Publish the post and its variants, and keep each as one of the run's files."""
    # A retry has the same key, so it writes the same files again and publishes nothing twice.
    folder = Path(os.environ.get("CAMPAIGN_OUTBOX", "published"), ctx.idempotency_key)
    folder.mkdir(parents=True, exist_ok=True)
    texts = {"post": post, "linkedin": linkedin, "newsletter": newsletter, "microblog": microblog}
    for channel, text in texts.items():
        (folder / f"{channel}.md").write_bytes(text.encode())
        ctx.save(f"{channel}.md", text)
    return f"Published in {folder}"
