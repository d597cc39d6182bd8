"""The node agent, assembled: its services, the loops that drive them, and the program that runs both."""
