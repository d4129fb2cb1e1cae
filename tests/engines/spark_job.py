"""Adds up squares, with a shuffle. Usage: spark_job.py FOLDER NAME MODE

Its tasks mark in FOLDER where they run, and it waits for a file `go` there:

    brief           not at all
    busy            in the tasks of its last stage
    idle            between two jobs, with no task running
    busy-then-idle  in the tasks of a job with no shuffle, after which it does nothing
"""

import os
import signal
import sys
import time
from operator import add
from pathlib import Path

from pyspark import SparkContext

folder, name, mode = Path(sys.argv[1]), *sys.argv[2:]


def until_go():
    while not (folder / "go").exists():
        time.sleep(0.2)


def hold(items):
    # Spark sets these itself. Without the first, a shuffle would split a group of strings.
    assert os.environ["PYTHONHASHSEED"].isdigit() and os.environ["OMP_NUM_THREADS"].isdigit()
    items = list(items)
    (folder / f"{name}-on-{os.environ['OFFERD_TASK_ID']}").touch()
    if mode.startswith("busy"):
        until_go()
    return items


with SparkContext(appName=name) as spark:
    numbers = spark.parallelize(range(100_000), 6)
    sums = numbers.map(lambda n: (n % 97, n * n)).reduceByKey(add, 6)
    if mode == "busy-then-idle":
        numbers.mapPartitions(hold).count()
        signal.pause()
    if mode == "idle":
        sums.mapPartitions(hold).count()
        print("idle", flush=True)
        until_go()
    print(sums.mapPartitions(hold).values().sum())
