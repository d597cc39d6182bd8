"""How the config turns cards into devices, units and labels. Decisions only."""
