// Prints a line for each event. It needs Java 25: java -cp 'lib/*' Consume.java BROKER TOPIC
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import tools.jackson.databind.json.JsonMapper;

void main(String[] args) {
    Map<String, Object> config = Map.of(
        "bootstrap.servers", args[0],
        "group.id", "example-java",
        "isolation.level", "read_committed", // not Java's default
        "auto.offset.reset", "earliest",
        "enable.auto.commit", false);
    var json = new JsonMapper();
    try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
        consumer.subscribe(List.of(args[1]));
        while (true) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                var event = json.readTree(record.value());
                if (event.get("version").asInt() != 1) {
                    throw new IllegalStateException("unknown envelope version " + event.get("version"));
                }
                IO.println(event.get("sequence") + " " + event.get("op").asString() + " " + event.get("dn"));
            }
            consumer.commitSync(); // only once they are dealt with
        }
    }
}
