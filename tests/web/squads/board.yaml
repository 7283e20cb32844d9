name: board
flow:
  approval: {prompt: "Sign?", approvers: [Ana, approver]}
