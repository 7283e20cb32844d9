name: offsite
agents:
  organiser: {instructions: Plan the offsite., tier: fast}
flow:
  pipeline:
    - question: {prompt: "How many are coming?", output: {type: integer, minimum: 1}, people: [approver]}
    - organiser
