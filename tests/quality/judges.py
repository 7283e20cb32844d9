"""A scripted judge that reads the work it is given."""

import json
import re


def record_in(request):
    return json.loads(re.search(r"<input[^>]*>\n(.*)\n</input>", request.last, re.DOTALL)[1])


def grading(grade_of):
    def answer(request):
        grade = grade_of(record_in(request))
        return {
            name: {"reason": f"A {grade} for {name}.", "grade": grade}
            for name in request.schema["properties"]
        }

    return answer
