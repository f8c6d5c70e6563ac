"""The borrower's end of a link: what it wants, and the loans that arrive."""
