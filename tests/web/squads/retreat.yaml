name: retreat
agents:
  host: {instructions: Plan the offsite., can_ask: true}
flow:
  pipeline:
    - question:
        prompt: How many people are coming?
        output: {type: integer, minimum: 1}
    - host
