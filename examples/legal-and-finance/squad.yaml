# yaml-language-server: $schema=../../schema/squad.schema.json
# A hierarchy: two teams work at once, with the fast tier at the leaves, under one budget.
#   comitia run examples/legal-and-finance/squad.yaml \
#     "Should we buy a bakery chain for 2.4M? It has 40 staff, 5 leases, and frees 450k a year. We borrow at 8%."
name: legal-and-finance
budget: {usd: 1.00}
agents:
  chief:
    instructions: >-
      You decide on a proposed deal. Brief the legal and finance teams in one turn, giving each all the
      facts. Then recommend going ahead, renegotiating or walking away, and name what is still unknown.
  legal_lead:
    instructions: Put your specialists to the legal risks of the deal, and report those that could change it.
  contracts:
    description: Leases, supplier terms and change-of-control clauses.
    instructions: List the contractual risks in the facts given, and the documents to ask for.
    tier: fast
  employment:
    description: Staff transfer, pensions and redundancy.
    instructions: List the duties to staff that the buyer takes on, and the documents to ask for.
    tier: fast
  finance_lead:
    instructions: Put your specialists to the numbers, and report the deal's value with its assumptions.
  valuation:
    description: What future cash is worth today.
    instructions: Value the deal over ten years. Use your tool for the arithmetic.
    tier: fast
    tools: [net_present_value]
  tax:
    description: Taxes on the purchase and afterwards.
    instructions: List the taxes that could change the deal's value, and what must be known to size them.
    tier: fast
teams:
  legal:
    description: Legal risks, in contracts and employment.
    flow: {orchestrator: {lead: legal_lead, workers: [contracts, employment], max_delegations: 4}}
  finance:
    description: Value and tax.
    flow: {orchestrator: {lead: finance_lead, workers: [valuation, tax], max_delegations: 4}}
flow:
  orchestrator: {lead: chief, workers: [legal, finance], max_delegations: 4}
