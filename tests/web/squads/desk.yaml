name: desk
agents:
  router: {instructions: Choose a route.}
  planner: {instructions: Plan the work.}
  worker: {instructions: Do the task.}
flow:
  triage:
    router: router
    adapter: worker
    ad_hoc: {plan: {planner: planner, executors: [worker]}}
    approve_entries: true
