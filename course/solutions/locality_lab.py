"""A solution to the locality lab: delay scheduling."""


def pick(tasks, worker, waited):
    choices = [task for task in tasks if worker.node in task.nodes]
    if not choices and waited >= 1:  # About one map's time: a better placed slot has had its turn.
        choices = [task for task in tasks if worker.rack in task.racks]
    if not choices and waited >= 2:
        choices = tasks
    return choices[0] if choices else None
