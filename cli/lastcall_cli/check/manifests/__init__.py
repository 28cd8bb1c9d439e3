"""Reads manifests in the forms that people have them, for `lastcall check -f`.

`files` reads the bytes, `documents` parses them, `schema` checks the types of the fields, and
`load` puts the objects into an inventory.
"""
