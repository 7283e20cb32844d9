name: pile
flow:
  each: {node: {approval: {prompt: "Take this one?"}}, concurrency: 30}
