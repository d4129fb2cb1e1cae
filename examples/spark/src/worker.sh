# A Spark worker as an offerd task. Its arguments are the worker's.
#
# Spark takes SIGTERM as an order to die at once, and SIGPWR as one to hand its work over. Only this
# shell gets offerd's SIGTERM. The worker stays up when it has done, and offerd-spark then ends it.
# An image that has Spark from pip need not say where it is.
export SPARK_HOME="${SPARK_HOME:-$(find_spark_home.py)}"
export SPARK_LOCAL_DIRS="$OFFERD_SANDBOX"
"$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.worker.Worker \
    --port "${OFFERD_PORTS%,*}" --webui-port "${OFFERD_PORTS#*,}" --work-dir "$OFFERD_SANDBOX" "$@" &
worker=$!
trap 'kill -PWR $worker; wait $worker' TERM
wait $worker
