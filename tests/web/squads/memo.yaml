name: memo
agents:
  clerk: {instructions: Write the memo.}
flow:
  pipeline:
    - clerk
    - approval: {prompt: "Send this memo?"}
      save: memo.html
