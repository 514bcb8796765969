package main

import (
	"testing"
	"time"
)

const wrkOutput = `  Thread Stats   Avg      Stdev     Max   +/- Stdev
    Latency   402.10us  310.55us   6.20ms   89.99%
    Req/Sec    84.10k     3.02k   88.00k    99%
  Latency Distribution
     90%  610.00us
     99%    1.48ms
  84000 requests in 1.00s, 22.10MB read
Requests/sec:  83999.50
`

func TestWrksPercentileIsNotConfusedWithAShareThatEndsIn99(t *testing.T) {
	got, err := readWrk(wrkOutput)
	if want := (loadResult{83999.5, 1480 * time.Microsecond}); got != want || err != nil {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestALoadWithRefusalsIsAnError(t *testing.T) {
	if _, err := readWrk(wrkOutput + "  Non-2xx or 3xx responses: 3\n"); err == nil {
		t.Error("got no error")
	}
}
