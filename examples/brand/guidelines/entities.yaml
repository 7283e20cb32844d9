# Facts that no guideline states in so many words. With them, a question about a campaign
# also recalls what is written about its product and its audience.
entities:
  - {name: Fernlight, type: brand}
  - {name: Dusk, type: product, aliases: [FL-20/B]}
  - {name: Ledger, type: product, aliases: [FL-31/A]}
  - {name: Own Hours, type: campaign}
  - {name: True Lines, type: campaign}
  - {name: Shift workers, type: audience}
  - {name: Architects, type: audience}
relations:
  - {source: Fernlight, type: makes, target: Dusk}
  - {source: Fernlight, type: makes, target: Ledger}
  - {source: Own Hours, type: promotes, target: Dusk}
  - {source: Own Hours, type: targets, target: Shift workers}
  - {source: True Lines, type: promotes, target: Ledger}
  - {source: True Lines, type: targets, target: Architects}
