#!/usr/bin/env python3
"""Takes orders from the queue. Its blocking read keeps Redis awake."""

import redis

queue = redis.Redis("shop-cache.internal")
while True:
    _, order = queue.blpop("orders")
    print("packed an order from", order.decode(), flush=True)
