name: refund
budget: {calls: 1, on_exceeded: ask}
agents:
  cashier: {instructions: Refund the order., tools: [pay_back]}
flow: cashier
