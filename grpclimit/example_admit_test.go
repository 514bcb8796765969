package grpclimit_test

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
)

// An import costs one token for each item in it.
func ExampleAdmit() {
	l := ratelimit.New()
	items := l.Bucket("items", ratelimit.PerMinute(1000))

	importItems := func(ctx context.Context, tenant string, names []string) error {
		if _, err := grpclimit.Admit(ctx, l, items.For(tenant).Cost(len(names))); err != nil {
			return err
		}
		return nil
	}

	fmt.Println(importItems(context.Background(), "acme", make([]string, 600)))
	fmt.Println(importItems(context.Background(), "acme", make([]string, 600)))
	// Output:
	// <nil>
	// rpc error: code = ResourceExhausted desc = Too many requests. Retry after 12 seconds.
}
