name: launch-post
description: Researches, writes and reviews a launch post, then asks before it is published.
budget: {usd: 0.50}
replaces: {hours: 3, usd_per_hour: 60}
agents:
  market: {instructions: Research the buyers., tier: fast}
  tech: {instructions: Research the product., tier: fast}
  writer: {instructions: Write the post.}
  editor: {instructions: Check facts and voice.}
flow:
  pipeline:
    - parallel: {branches: [market, tech]}
    - review: {producer: writer, reviewer: editor}
    - approval: {prompt: "Publish this post?", timeout: 3d}
      save: post.html
