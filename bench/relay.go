package main

import (
	"bytes"
	"flag"
	"net"
	"os"
	"os/exec"
	"time"
)

const farAway = 5 * time.Millisecond

var relayFor = flag.String("relay", "", "only relay connections to this `address`, as a process that the bench starts does")

// startRelay returns an address that reaches target a round trip of farAway later. The
// relay is a process of its own, so that it takes none of the time of what is being timed.
func startRelay(target string) (addr string, stop func()) {
	addr = freeAddr()
	return addr, startListener(addr, exec.Command(must(os.Executable()), "-relay", target, addr))
}

func relay(addr, target string) {
	for l := must(net.Listen("tcp", addr)); ; {
		client, server := must(l.Accept()), must(net.Dial("tcp", target))
		go carry(client, server, 0)
		go carry(server, client, farAway)
	}
}

func carry(from, to net.Conn, delay time.Duration) {
	type chunk struct {
		bytes []byte
		due   time.Time
	}
	onTheWay := make(chan chunk, 4096)
	defer close(onTheWay)
	go func() {
		defer to.Close()
		for c := range onTheWay {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.bytes)
		}
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		onTheWay <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
	}
}
