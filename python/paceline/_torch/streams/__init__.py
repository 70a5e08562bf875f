"""Loops over data that can only be read from its start.

Every trainer holds the same `Stream` of whole batches, and collates its own micro-batches of them.
A plain iterable is read by every trainer (`plain`). Shards are cut into blocks (`blocks`), each of
which one trainer reads for all (`pool`), and the blocks are mixed in windows (`sharded`).
"""
