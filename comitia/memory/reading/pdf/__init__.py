"""Read a PDF as Markdown.

pdfplumber gives the words in the order in which they were set, and the ruled grids. Converters that work out
a page's layout from its white space take justified prose for a table, so the rest is done here.
"""
