# yaml-language-server: $schema=../../schema/squad.schema.json
# An orchestrator: the lead decides which specialists this contract needs.
#   comitia run examples/contract-analysis/squad.yaml "We are the customer. Should we sign?" \
#     --file examples/contract-analysis/agreement.md
name: contract-analysis
budget: {usd: 1.00}
agents:
  counsel:
    instructions: >-
      You advise on whether to sign the attached contract. Ask only the specialists whose subject it
      raises. They can read the contract too, so name clauses and do not copy them, and always say which
      party we are. End with a recommendation, then the changes to ask for, the gravest first.
  # A delegate sees only its task, unless `files` says otherwise.
  liability:
    description: Caps, indemnities, warranties and insurance.
    instructions: Say who bears which loss, and up to what sum. Cite each clause by its number.
    files: true
  commercial:
    description: Fees, price rises, renewal and termination.
    instructions: Say what the contract costs, and how and when we can leave. Cite each clause by its number.
    tier: fast
    files: true
  privacy:
    description: Personal data, its transfer, and its use by the other party.
    instructions: Say what may be done with our data, and where. Cite each clause by its number.
    tier: auto
    files: true
flow:
  orchestrator: {lead: counsel, workers: [liability, commercial, privacy], max_delegations: 6}
  save: advice.md
