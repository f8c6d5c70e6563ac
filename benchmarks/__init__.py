"""Measurements of real nodes. Run them from the checkout, with the Python of the install to measure."""
