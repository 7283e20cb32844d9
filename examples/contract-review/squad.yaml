# comitia run examples/contract-review/squad.yaml "We are the customer." \
#   --file examples/contract-review/contract.pdf --out review
name: contract-review
description: Rates a contract clause by clause, and asks a lawyer only if one is high risk.
budget: {usd: 2}
output: ContractReport
agents:
  extractor:
    instructions: List every clause of the attached contract, with its number and its exact words.
    output: ContractClauses
  rater:
    instructions: >-
      Rate the risk of this one clause to the party named in the task. High means that a lawyer must read
      it before anyone signs: unlimited liability, loss of ownership, or no way out.
    output: ClauseRating
flow:
  pipeline:
    - {agent: extractor, id: contract}
    - each: {node: rater}
      input: {from: input.clauses}
    - tool:
        name: compile_contract_report
        arguments:
          title: {from: steps.contract.title}
          clauses: {from: "input[].merge(item, output)"}
    - approval: {prompt: "A clause is high risk. Sign anyway?", timeout: 5d}
      when: {from: "input.highest_risk == 'high'"}
  save: report.json
