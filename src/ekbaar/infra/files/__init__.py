"""Reading downloaded or re-saved tables (CSV, Excel, HTML) as rows of text, and parsing their cells."""
