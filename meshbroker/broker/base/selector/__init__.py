"""The JMS message selector language: conditions on the headers and properties of a message."""
