"""A model as a plain function, for work outside any run."""

import anthropic

from comitia.claude.attempts import completion_from
from comitia.claude.errors import failure_from
from comitia.claude.prices import price_of
from comitia.errors import UnavailableError
from comitia.protocol.usage import Usage
from comitia.settings import Settings
from comitia.squad.models import Tier


class DirectModel:
    """Maps a prompt to text and adds up the cost. It has no budget and no record; the SDK retries."""

    def __init__(self, tier: Tier = "fast", max_tokens: int = 4096) -> None:
        settings = Settings.load()
        self.model = settings.model or settings.tiers[tier]
        self.usage = Usage()
        self._max_tokens = max_tokens
        self._price = price_of(self.model, settings.prices)
        self._client = anthropic.Anthropic()

    def __call__(self, prompt: str) -> str:
        try:
            with self._client.messages.stream(
                model=self.model, max_tokens=self._max_tokens, messages=[{"role": "user", "content": prompt}]
            ) as stream:
                completion = completion_from(stream.get_final_message())
        except (anthropic.AnthropicError, TypeError) as error:
            raise UnavailableError(failure_from(error, self._client).message) from None
        self.usage = self.usage.plus(completion.usage.priced(self._price)).plus(Usage(calls=1))
        if completion.stop_reason not in ("end_turn", "stop_sequence"):
            raise UnavailableError(
                f"{self.model} did not finish its reply ({completion.stop_reason}). Try again."
            )
        return "".join(block["text"] for block in completion.content if block["type"] == "text")
