"""Every lab, by the name that `dfs lab` takes."""

from course.labs import locality, placement, repair

LABS = {lab.name: lab for lab in (placement.LAB, repair.LAB, locality.LAB)}
