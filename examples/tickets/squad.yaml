# comitia run examples/tickets/squad.yaml "Classify this support ticket." \
#   --input examples/tickets/tickets.csv --out classified
name: tickets
description: Classifies each ticket by a majority of three, under a dollar cap, into a CSV file.
budget: {usd: 2}
agents:
  by_request: {instructions: Classify the ticket by what the customer asks for., tier: fast, max_tokens: 1024}
  by_cause: {instructions: Classify the ticket by its likely root cause., tier: fast, max_tokens: 1024}
  by_team: {instructions: Classify the ticket by the team that can close it., tier: fast, max_tokens: 1024}
flow:
  each:
    node:
      vote: {voters: [by_request, by_cause, by_team], choices: [billing, bug, account, other]}
    on_failure: continue
    # For half the price, if the answer can wait:
    # batch: true
  save: classified.csv
