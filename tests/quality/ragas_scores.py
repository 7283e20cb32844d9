"""Run by Ragas's own Python: reads lists of verdicts, and prints the scores that Ragas gives them."""

import asyncio
import json
import sys

from ragas.llms.base import InstructorBaseRagasLLM
from ragas.metrics.collections import ContextPrecisionWithoutReference, Faithfulness


class Verdicts(InstructorBaseRagasLLM):
    def __init__(self, verdicts):
        self.verdicts = list(verdicts)

    def generate(self, prompt, response_model):
        if response_model.__name__ == "StatementGeneratorOutput":
            return response_model(statements=["A statement."] * len(self.verdicts))
        if response_model.__name__ == "NLIStatementOutput":
            return response_model(
                statements=[{"statement": "s", "reason": "r", "verdict": v} for v in self.verdicts]
            )
        return response_model(reason="r", verdict=self.verdicts.pop(0))

    async def agenerate(self, prompt, response_model):
        return self.generate(prompt, response_model)


async def scores(verdicts):
    sample = {"user_input": "q", "response": "a", "retrieved_contexts": ["c"] * max(1, len(verdicts))}
    metrics = [Faithfulness(Verdicts(verdicts)), ContextPrecisionWithoutReference(Verdicts(verdicts or [0]))]
    return [(await metric.ascore(**sample)).value for metric in metrics]


if __name__ == "__main__":
    print(json.dumps([asyncio.run(scores(verdicts)) for verdicts in json.load(sys.stdin)]))
