package redisstore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

// A layout says how the deployment is sharded, and so which keys one script can reach.
type layout = int32

const (
	unknown layout = iota
	whole          // all of them
	byTag          // those with the same hash tag, which is a key's group
	byKey          // only one, because a proxy ignores hash tags
)

// cluster is the part of [redis.ClusterClient] that a store needs.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// node returns the name of the node that holds a group; see [ratelimit.StoreSettings]. If the
// client cannot tell, as behind a proxy, all shards get the same name and so count as down
// together.
func (s *Store) node(group string) string {
	switch layout := s.layout.Load(); {
	case s.cluster == nil && layout <= whole:
		return ""
	case s.cluster != nil && layout != unknown: // the client knows the slots, so asking does not block
		if master, err := s.cluster.MasterForKey(context.Background(), group); err == nil {
			return master.Options().Addr
		}
	}
	return "shards"
}

// reaches reports whether one script can reach all of keys.
func reaches(l layout, keys []string) bool {
	if l == whole || len(keys) == 1 {
		return true
	}
	tag := upToTag(keys[0])
	return l == byTag && !slices.ContainsFunc(keys, func(key string) bool { return !strings.HasPrefix(key, tag) })
}

func upToTag(key string) string { return key[:strings.IndexByte(key, '}')+1] }

// learnLayout returns the layout, and finds it out on first use.
func (s *Store) learnLayout(ctx context.Context) (l layout, err error) {
	if l = s.layout.Load(); l != unknown {
		return l, nil
	}
	if s.cluster != nil {
		ratelimit.Connecting(ctx)
		_, err = s.cluster.MasterForKey(ctx, "key")
		l = byTag
	} else {
		l, err = s.probeLayout(ctx)
	}
	if err != nil {
		return unknown, err
	}
	s.layout.CompareAndSwap(unknown, l)
	return s.layout.Load(), nil
}

// probeKeys is how many keys probeLayout writes. With this many, two shards are mistaken for one
// only once in two billion tries.
const probeKeys = 32

const countFound = `local n = 0
for _, value in ipairs(redis.call('MGET', unpack(KEYS))) do n = n + (value and 1 or 0) end
return tostring(n)`

// probeLayout writes keys one by one, so that each goes to its own shard, and then counts how many
// of them one script can see. There is no other way to detect a proxy that routes a script by its
// first key, because such a proxy gives no error.
func (s *Store) probeLayout(ctx context.Context) (layout, error) {
	var spread, together []string
	for i := range probeKeys {
		spread = append(spread, fmt.Sprintf("%sv1:{%04x}#layout", s.prefix, i))
		together = append(together, fmt.Sprintf("%sv1:{0000}#layout:%d", s.prefix, i))
	}
	pipe, sending := s.clientFor(ctx).Pipeline(), ratelimit.Connecting(ctx)
	for _, key := range slices.Concat(spread, together) {
		pipe.Set(ctx, key, &argument{ctx, sending, []byte("probe")}, time.Minute)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return unknown, err
	}
	for _, try := range []struct {
		keys   []string
		layout layout
	}{{spread, whole}, {together, byTag}} {
		found, err := s.clientFor(ctx).Eval(ctx, countFound, try.keys, &argument{ctx, ratelimit.Connecting(ctx), nil}).Int()
		switch {
		case found == probeKeys:
			return try.layout, nil
		case err != nil && !isAboutShards(err):
			return unknown, err
		}
	}
	return byKey, nil
}

// isAboutShards reports whether err says that the keys are on different shards. Each proxy words
// that differently.
func isAboutShards(err error) bool {
	text := strings.ToLower(err.Error())
	return slices.ContainsFunc([]string{"slot", "shard", "same "}, func(word string) bool { return strings.Contains(text, word) })
}
