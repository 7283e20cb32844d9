name: order
budget: {usd: 1}
agents:
  seller: {instructions: Write an offer of at most 500 characters. Shorten one that is longer.}
  backup: {instructions: Write a plain offer of at most 500 characters., tier: fast}
  courier: {instructions: Plan the order's delivery in one line., tier: fast}
flow: order
