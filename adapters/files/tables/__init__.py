"""Reads job histories and lists of nodes from CSV files, as programs and spreadsheets save them."""
