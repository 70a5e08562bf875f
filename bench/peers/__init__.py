"""What users would run instead of Paceline. Each peer is a module that prints one line of JSON."""
