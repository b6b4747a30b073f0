"""A solution to the placement lab: one replica on one rack, and two on another."""


def place(servers, count, rng):
    def best(pool):
        # Load comes first. By fullness alone, a new server would win every time.
        return min(pool, key=lambda s: (s.load, s.chunks, rng.random()))

    chosen = [best(servers)]
    chosen.append(best([s for s in servers if s.rack != chosen[0].rack]))
    while len(chosen) < count:
        racks = {s.rack for s in chosen}
        chosen.append(best([s for s in servers if s.rack in racks and s not in chosen]))
    return chosen
