name: concierge
agents:
  concierge: {instructions: Help the guest., tools: [pay_back]}
flow:
  chat: concierge
