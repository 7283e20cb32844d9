# A short brief from the web. The checker sees each cited passage, and the result lists the pages.
#   comitia run examples/research/squad.yaml "How long does Python 3.13 get security fixes?"
name: research
budget: {usd: 1.00}
agents:
  researcher:
    instructions: >
      Answer the question in under 200 words, from what you find on the web. Prefer primary sources, and
      say so where they disagree or are silent.
    web_search: 3
    blocked_domains: [reddit.com, quora.com]
  checker:
    instructions: >
      Compare each claim in the brief with the passages under cited_pages. Reject the brief if it cites
      nothing, or if a claim has no passage that supports it, and name that claim.
    tier: fast
flow:
  review: {producer: researcher, reviewer: checker, max_rounds: 2}
