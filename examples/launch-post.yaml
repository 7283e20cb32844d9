# yaml-language-server: $schema=../schema/squad.schema.json
name: launch-post
budget: {usd: 0.50}
agents:
  market: {instructions: Research the buyers., tier: fast}
  tech:   {instructions: Research the product., tier: fast}
  writer: {instructions: Write the post.}
  editor: {instructions: Check facts and voice.}
flow:
  pipeline:
    - parallel: {branches: [market, tech]}
    - review: {producer: writer, reviewer: editor, max_rounds: 3}
    - approval: {prompt: "Publish this post?", timeout: 3d}
