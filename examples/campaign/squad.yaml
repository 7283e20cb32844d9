# comitia run examples/campaign/squad.yaml "Announce that exports now run ten times faster." --out campaign
name: campaign
description: Writes a post and three variants, and publishes exactly what a person approved.
budget: {usd: 0.50}
agents:
  copywriter: {instructions: "Write a blog post in Markdown, of at most 300 words. Invent no facts."}
  linkedin: {instructions: Adapt the post for LinkedIn in under 120 words., tier: fast}
  newsletter: {instructions: "Adapt the post as a newsletter item, with a subject line.", tier: fast}
  microblog: {instructions: Adapt the post in under 280 characters., tier: fast}
flow:
  pipeline:
    - {agent: copywriter, id: post}
    - parallel: [linkedin, newsletter, microblog]
    - approval: {prompt: "Publish these four texts?", timeout: 3d}
      input:
        post: {from: steps.post}
        linkedin: {from: input.linkedin}
        newsletter: {from: input.newsletter}
        microblog: {from: input.microblog}
      save: approved.json
    - tool: {name: publish_campaign, arguments: {from: input}}
