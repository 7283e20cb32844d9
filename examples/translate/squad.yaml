# yaml-language-server: $schema=../../schema/squad.schema.json
# A pipeline with a review inside it: draft, then translate until the checker is content.
#   comitia run examples/translate/squad.yaml "Translate into Polish a notice that we close on 3 May"
name: translate
budget: {usd: 0.30}
agents:
  drafter:
    instructions: Write in English the text that the task describes. Leave the translation to others.
  translator:
    instructions: >-
      Translate the input into the language that the task names. Keep names, numbers and layout. Reply with
      the translation alone.
    # A short translation starts on the fast tier, and goes up a tier each time it is sent back.
    tier: auto
  checker:
    role: reviewer
    instructions: Compare the translation with its source. Reject anything added, lost or unnatural.
flow:
  pipeline:
    - {agent: drafter, save: original.md}
    - review: {producer: translator, reviewer: checker, max_rounds: 3}
      save: translation.md
