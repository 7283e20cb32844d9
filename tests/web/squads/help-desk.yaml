name: help-desk
agents:
  greeter: {instructions: Greet the customer.}
  billing: {instructions: Explain invoices.}
flow:
  swarm: {entry: greeter, handoffs: {greeter: [billing]}, interactive: true}
