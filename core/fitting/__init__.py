"""The one way a card is set up for a holder, and put back."""
