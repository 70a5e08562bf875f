"""Tests of the program in $PACELINE_BIN, with real processes, sockets and signals."""
