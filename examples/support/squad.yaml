# yaml-language-server: $schema=../../schema/squad.schema.json
# A swarm that holds one customer's conversation, until it is ended or has been idle for two weeks.
#   comitia run examples/support/squad.yaml "I was charged twice" --id chat-1 --context account=A-100
#   comitia say chat-1 "And the export is slow"
#   comitia say chat-1 --end
name: support
budget: {usd: 2.00, on_exceeded: ask}
agents:
  front_desk:
    description: Greets customers, and takes whatever fits nobody else.
    instructions: >-
      Find out what the customer needs, in as few questions as you can, and hand over to whoever can do it.
      Put what you have learned into the shared state.
    tier: fast
    compact_at: 20000
  billing:
    description: Invoices, double charges and credits.
    instructions: >-
      Look at the invoices before you say anything about them. Credit an invoice only if it was charged in
      error. A colleague approves each credit, so promise none until the tool confirms it.
    tools: [list_invoices, credit_invoice]
    compact_at: 20000
  technical:
    description: Errors, outages and slowness.
    instructions: Check for a known incident first. Otherwise ask for the steps that lead to the problem.
    tools: [list_incidents]
    compact_at: 20000
flow:
  swarm:
    entry: front_desk
    handoffs:
      front_desk: [billing, technical]
      billing: [technical, front_desk]
      technical: [billing, front_desk]
    max_handoffs: 4
    interactive: true
    idle_timeout: 14d
