// This consumer prints a line for each event: go run . BROKER TOPIC
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/dirstream/dirstream/publisher"
	"github.com/dirstream/dirstream/publisher/consumer"
	"github.com/dirstream/dirstream/schema"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("give a broker and a topic")
	}
	log.Fatal(follow(context.Background(), os.Args[1], os.Args[2]))
}

func follow(ctx context.Context, broker, topic string) error {
	client, err := publisher.New(publisher.Options{Brokers: []string{broker}})
	if err != nil {
		return err
	}
	defer client.Close()
	reader, err := consumer.Open(ctx, client, consumer.Options{Topic: topic, Follow: true})
	if err != nil {
		return err
	}
	defer reader.Close()

	entries := map[string]*schema.Entry{} // a copy of the directory
	for {
		event, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		entry, err := schema.Apply(entries[event.EntryID], event)
		if err != nil {
			return err
		}
		if entries[event.EntryID] = entry; entry == nil {
			delete(entries, event.EntryID)
		}
		fmt.Printf("%d %s %q\n", event.Sequence, event.Op, event.DN)
	}
}
