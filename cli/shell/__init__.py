"""Commands that fit Cairn into a shell: Hadoop's command lines, and Tab completion."""

PANEL = "Your shell"  # The heading of these commands in `dfs --help`.
HADOOP_PROGRAMS = ("hadoop", "hdfs", "mapred")  # Those for which there are shims.
