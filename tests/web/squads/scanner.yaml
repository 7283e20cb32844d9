name: scanner
agents:
  scanner: {instructions: Look at the upload., tools: [scan]}
flow: scanner
