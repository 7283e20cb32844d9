name: payout
agents:
  bookkeeper:
    instructions: List what is owed.
    output:
      type: object
      properties:
        payee: {type: string}
        urgent: {type: boolean}
        lines:
          type: array
          items:
            type: object
            properties: {what: {type: string}, hours: {type: integer, minimum: 1}}
            required: [what, hours]
      required: [payee, urgent, lines]
flow:
  pipeline:
    - bookkeeper
    - approval: {prompt: "Are these hours right?", timeout: 3d, on_timeout: approve}
    - approval: {prompt: "Pay this?", approvers: [Ines, Joao, Kim], required: 2}
