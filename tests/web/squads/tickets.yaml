name: tickets
budget: {calls: 1000}
agents:
  sorter: {instructions: Sort the ticket.}
flow:
  each: {node: sorter, on_failure: continue}
