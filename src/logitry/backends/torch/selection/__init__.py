"""From logits to a step's log and the next step's rows. `dispatch.py` decides which selector takes which rows."""
