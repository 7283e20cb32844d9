# A marketing desk that gets cheaper as it works. An intake asks the requester for what the briefing lacks. A new
# kind of brief is planned, and the plan is learned; the next one follows it; a near repeat only adapts the
# archived piece. A person approves every one.
#
#   comitia memory add examples/b2b-marketing/playbook --namespace playbook
#   comitia run examples/b2b-marketing/squad.yaml "A case study: Oster Dairy cut late deliveries by 31%" \
#     --context requester=$USER --out out
#   comitia catalog
name: b2b-marketing
description: Turns a loose briefing into approved marketing copy, and learns the plans that work.
budget: {usd: 2}
archive: marketing-archive
agents:
  intake:
    instructions: >-
      Turn the briefing into a brief for the copywriters. Ask the requester for whatever the brief needs and the
      briefing lacks, all in one turn, and for nothing that it already says. Never guess. Leave a field null, and
      list it under `missing`, if nobody answers.
    tier: fast
    can_ask: {people: [{from: context.requester}], timeout: 2d, max_questions: 6}
    output:
      type: object
      properties:
        format: {type: string, description: "Such as a case study, a cold email, a landing page or a post."}
        audience: {type: [string, "null"], description: The role and the kind of company that will read it.}
        goal: {type: [string, "null"], description: What the reader should do next.}
        facts: {type: array, items: {type: string}, description: "Figures, names and quotations, word for word."}
        deadline: {type: [string, "null"]}
        missing: {type: array, items: {type: string}}
      required: [format, audience, goal, facts, deadline, missing]
  dispatcher:
    instructions: >-
      You run a marketing desk. Reuse work only for the same format and the same kind of reader.
    tier: fast
  tailor:
    instructions: You adapt approved marketing copy. Use no figure or quotation that the new briefing lacks.
    tier: fast
  strategist: {role: planner, instructions: The last task is the copy itself.}
  analyst:
    role: researcher
    description: Finds the buyer's problem, the proof points and the likely objections.
    memory: playbook
    tier: fast
  copywriter:
    description: Writes case studies, emails, landing pages and posts.
    instructions: Write the piece in Markdown, as the playbook says. Claim only what your material supports.
    memory: playbook
  claims-checker:
    role: reviewer
    instructions: Reject any figure, customer name or promise that the briefing and the playbook do not support.
    memory: playbook
  finisher:
    instructions: >-
      Give the finished copy alone, as Markdown. Leave out research notes and citations, and change no wording.
    tier: fast
teams:
  cold-email:
    description: One cold email to a named role at a prospect.
    flow:
      review: {producer: copywriter, reviewer: claims-checker, max_rounds: 3}
flow:
  pipeline:
    - intake
    - triage:
        router: dispatcher
        adapter: tailor
        pipelines: [cold-email]
        ad_hoc:
          plan: {planner: strategist, executors: [analyst, copywriter], verifier: claims-checker, max_tasks: 5}
    - finisher
    - approval: {prompt: "Release this copy?", timeout: 3d}
      save: copy.md
