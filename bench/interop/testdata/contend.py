"""Takes turns on one redis-py lock, as contend in interop_test.go does."""

import sys
import time

import redis

address, name, hold = sys.argv[1], sys.argv[2], float(sys.argv[3])
host, port = address.split(":")
client = redis.Redis(host=host, port=int(port))
while not client.exists("stop"):
    lock = client.lock(name, timeout=60)
    if not lock.acquire(blocking_timeout=1):
        continue
    if client.incr("inside") != 1:
        client.incr("overlaps")
    time.sleep(hold)
    client.decr("inside")
    client.hincrby("turns", "peer")
    lock.release()
