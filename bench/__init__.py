"""Paceline's figures, beside its peers' and its targets. Run as `python -m bench`."""
