# pip install -r examples/analyst/requirements.txt
# comitia run examples/analyst/squad.yaml "Which region grew most?" --file examples/analyst/sales.xlsx --out report
name: analyst
description: Reads a workbook, draws a chart, checks it by eye, and delivers it with a short report.
budget: {usd: 1}
agents:
  analyst:
    instructions: >
      Answer the question from the workbook. Read it first, then draw one chart that supports your answer.
      Look at the chart, and draw it again under the same name if it is hard to read or misleading.
      End with a report of a few sentences in Markdown that links to the chart.
    tools: [read_workbook, draw_bars]
flow:
  pipeline: [analyst]
  save: report.md
