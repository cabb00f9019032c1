package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/dirstream/dirstream/publisher"
	"github.com/dirstream/dirstream/publisher/consumer"
)

// Read what is new since the last run, and compare each entry with what it was.
func Example() {
	ctx := context.Background()
	client, stop := exampleClient(ctx) // publisher.New, on a broker with two events
	defer stop()

	reader, err := consumer.Open(ctx, client, consumer.Options{Topic: "dirstream.corp.changes", Stream: "7f3a9c1e", After: 1})
	check(err)
	defer reader.Close()
	for {
		event, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		before, err := event.Before()
		check(err)
		after, err := event.Entry()
		check(err)
		fmt.Println(event.Sequence, event.DN, before.Values("title"), "->", after.Values("title"))
	}
	// Output: 2 uid=ann,dc=example [Intern] -> [Engineer]
}

func exampleClient(ctx context.Context) (*publisher.Client, func()) {
	broker := kfake.MustCluster(kfake.NumBrokers(1))
	client, err := publisher.New(publisher.Options{Brokers: broker.ListenAddrs()})
	check(err)
	topics, err := client.Ensure(ctx, publisher.TopicSpec{Name: topic})
	check(err)
	producer, err := client.Fence(ctx, "example")
	check(err)
	var batch publisher.Batch
	for _, rest := range []string{
		`"sequence":1,"op":"add","changes":{"title":{"op":"add","add":["Intern"]}},"after":{"title":["Intern"]}`,
		`"sequence":2,"op":"modify","changes":{"title":{"op":"modify","add":["Engineer"],"delete":["Intern"]}},"after":{"title":["Engineer"]}`,
	} {
		batch.Add(topics[0], []byte("1"), []byte(`{"version":1,"source":{"stream":"7f3a9c1e"},"entry_id":"1","dn":"uid=ann,dc=example",`+rest+`}`))
	}
	check(producer.Commit(ctx, &batch))
	return client, func() {
		client.Close()
		broker.Close()
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
