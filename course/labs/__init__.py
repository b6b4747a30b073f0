"""The coding labs. In each, a student's function makes one of the cluster's decisions.

The rest of the cluster is the real code, in the simulator. `starters/` has the files that students
are given; the solutions are with the course, in course/solutions/.
"""

from course.labs import locality, placement, repair

LABS = {lab.name: lab for lab in (placement.LAB, repair.LAB, locality.LAB)}
