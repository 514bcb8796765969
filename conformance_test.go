package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/internal/storetest"
)

func TestTheStoreInMemoryConforms(t *testing.T) { storetest.Run(t, storetest.Memory) }
