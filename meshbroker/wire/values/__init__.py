"""What every protocol carries: field tables, properties, scalars and errors."""
