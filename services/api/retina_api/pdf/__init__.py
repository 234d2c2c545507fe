"""The PDF report of a visit, typeset in memory by Typst."""
