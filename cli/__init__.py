"""The `dfs` command. Each command parses its arguments, calls a public function and prints.

There is a folder for each heading of `dfs --help`, and `shared/` for what they have in common.
A short command spends most of its time on imports, so each command imports what only it needs
inside its own function.
"""
