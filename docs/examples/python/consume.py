"""Prints a line for each event: python3 consume.py BROKER TOPIC"""
import json
import sys

from confluent_kafka import Consumer, KafkaException

broker, topic = sys.argv[1:]
consumer = Consumer({
    "bootstrap.servers": broker,
    "group.id": "example-python",
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.auto.offset.store": False,
})
consumer.subscribe([topic])
try:
    while True:
        message = consumer.poll(1)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        event = json.loads(message.value())
        if event["version"] != 1:
            sys.exit(f"unknown envelope version {event['version']}")
        print(event["sequence"], event["op"], json.dumps(event["dn"]), flush=True)
        consumer.store_offsets(message)  # only once it is dealt with
finally:
    consumer.close()
