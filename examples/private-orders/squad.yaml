# yaml-language-server: $schema=../../schema/squad.schema.json
# A conversation about orders, with guards that mask e-mail addresses and turn card numbers away.
#   comitia run examples/private-orders/squad.yaml "Where is 1001? I am ada@example.com" --id orders-1 --context customer=ada
#   comitia say orders-1 "Send me the receipt" --end
#   comitia erase --context customer=ada
name: private-orders
budget: {usd: 0.50}
guards: [no_card_numbers, mask_emails]
agents:
  clerk:
    instructions: >-
      Help the customer with their orders. Addresses are shown to you as [email], and the tools know the real ones.
    tools: [look_up_order, send_receipt]
flow:
  chat: {agent: clerk, idle_timeout: 1d}
