name: checkout
agents:
  seller: {instructions: Sell it.}
flow: sell
