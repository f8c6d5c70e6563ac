"""What two nodes say to each other over a link."""
