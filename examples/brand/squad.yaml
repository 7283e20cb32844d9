# A launch post that follows guidelines which are recalled, not pasted into the prompts.
#
#   comitia memory add examples/brand/guidelines --namespace brand
#   comitia run examples/brand/squad.yaml "Announce Dusk to shift workers"
name: brand-post
description: Researches, writes and checks a launch post in the brand's voice, and asks before it is published.
budget: {usd: 0.50}
agents:
  market:
    instructions: Say who would buy this and what they care about, in five bullet points.
    tier: fast
    memory: brand
  tech:
    instructions: List the facts about the product that the post can use. Invent none.
    tier: fast
    memory: brand
  writer:
    instructions: >-
      Write the launch post from the research. Follow the brand's guidelines, and recall any that you lack,
      such as its voice, its banned words and its sign-off. Below the post, cite the guidelines that you used.
    memory: brand
    recall: {rewrite: true}
  editor:
    instructions: Check the post's facts, claims and voice against the brand's guidelines.
    memory: brand
flow:
  pipeline:
    - parallel: {branches: [market, tech]}
    - review: {producer: writer, reviewer: editor, max_rounds: 3}
    - approval: {prompt: "Publish this post?", timeout: 3d}
