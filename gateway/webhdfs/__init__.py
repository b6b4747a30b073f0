"""WebHDFS: Hadoop's REST protocol, for Spark, `hadoop fs` and the Python clients.

HDFS sends a client on to a datanode for data. Here both steps are served on the gateway's one port.
"""
