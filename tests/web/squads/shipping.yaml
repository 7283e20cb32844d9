name: shipping
flow: {wait: {event: paid, timeout: 7d}}
