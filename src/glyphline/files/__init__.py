"""Files: outputs that replace only their own, stored JSON, text and spreadsheets."""
