# comitia run examples/refunds/squad.yaml "My standing desk arrived broken." --context customer_id=c-100
name: refunds
description: Refunds the signed-in customer. A refund of over 100 dollars waits for a person.
budget: {usd: 0.25}
agents:
  clerk:
    instructions: >-
      You handle refunds for a shop. Look up the customer's orders, refund what is fairly owed, and tell
      them what happened. Promise nothing that the refund tool has not confirmed.
    tools: [list_my_orders, refund_order]
flow: clerk
