# This runs code that a model wrote, with the worker's own rights. Run the worker in a container.
# comitia run examples/coder/squad.yaml "Write slugify(title), which gives a URL slug in ASCII." --out code
name: coder
description: Writes a Python module, and rewrites it until the tests pass.
budget: {usd: 1}
agents:
  programmer:
    instructions: >-
      Write the Python module that the task asks for, with the standard library alone. If you are shown
      failing tests, mend their cause.
    output: PythonModule
flow:
  pipeline:
    - review: {producer: programmer, reviewer: run_acceptance_tests, max_rounds: 4}
    - tool: keep_solution
