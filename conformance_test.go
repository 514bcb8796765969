package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/internal/conformance"
)

func TestTheStoreInMemoryConforms(t *testing.T) { conformance.Run(t, conformance.Memory) }
