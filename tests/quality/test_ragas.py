import itertools
import json
import math
import os
import subprocess
from pathlib import Path

from pytest import approx

from comitia.quality.rubrics import context_precision, faithfulness

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def test_every_list_of_up_to_six_verdicts_scores_as_in_ragas():
    subprocess.run([ROOT / "scripts/install-ragas"], check=True)
    lists = [verdicts for size in range(7) for verdicts in itertools.product((0, 1), repeat=size)]
    ragas = subprocess.run(
        [ROOT / ".tools/ragas/bin/python", HERE / "ragas_scores.py"],
        input=json.dumps(lists),
        env={**os.environ, "RAGAS_DO_NOT_TRACK": "true", "HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    for verdicts, (faithful, precise) in zip(lists, json.loads(ragas.stdout), strict=True):
        assert faithfulness(verdicts) == (None if math.isnan(faithful) else approx(faithful))
        assert context_precision(verdicts) == approx(precise, abs=1e-9)
