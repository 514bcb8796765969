package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/servertest"
)

// A tab is a page of a headless Chromium, driven over the DevTools protocol.
type tab struct {
	t      *testing.T
	conn   *websocket.Conn
	lastID int

	loads     int      // pages that have finished loading
	requested []string // every URL that a page has asked for
	blocked   []string // what the browser has logged about security
}

type object map[string]any

// openTab runs Chromium until the test ends.
func openTab(t *testing.T) *tab {
	t.Helper()
	path, profile := program(t, "chromium"), t.TempDir()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + profile, "--remote-debugging-port=0", "--hide-scrollbars", "about:blank",
	}
	if os.Geteuid() == 0 { // Chromium has no sandbox for root
		args = append(args, "--no-sandbox")
	}
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Stderr, cmd.WaitDelay = new(strings.Builder), patience // the pipe makes Wait wait for its children too
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it was interrupted

	var url string
	servertest.Await(t, "Chromium to open a tab", func() bool {
		text, _ := os.ReadFile(filepath.Join(profile, "DevToolsActivePort"))
		port, _, written := strings.Cut(string(text), "\n")
		if !written {
			return false
		}
		var targets []struct{ Type, WebSocketDebuggerURL string }
		require.NoError(t, json.Unmarshal([]byte(get(t, http.DefaultClient, "http://127.0.0.1:"+port+"/json/list", nil).body), &targets))
		for _, target := range targets {
			if target.Type == "page" {
				url = target.WebSocketDebuggerURL
			}
		}
		return url != ""
	})
	conn, _, err := websocket.Dial(deadline(t), url, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)

	b := &tab{t: t, conn: conn}
	b.eval(`0`, nil) // the blank page is there, so its load will not be counted
	for _, method := range []string{"Page.enable", "Network.enable", "Log.enable"} {
		b.call(method, nil, nil)
	}
	return b
}

// run runs a subtest that uses the tab.
func (b *tab) run(name string, test func(t *testing.T)) {
	parent := b.t
	defer func() { b.t = parent }()
	parent.Run(name, func(t *testing.T) {
		b.t, b.requested, b.blocked = t, nil, nil
		test(t)
	})
}

// A message is the answer to a call, or an event.
type message struct {
	ID            int
	Result, Error json.RawMessage
	Method        string
	Params        struct {
		Request struct{ URL string }
		Entry   struct{ Source, Text string }
	}
}

// next reads a message, and notes it if it is an event.
func (b *tab) next() (m message) {
	b.t.Helper()
	require.NoError(b.t, wsjson.Read(deadline(b.t), b.conn, &m))
	switch {
	case m.Method == "Page.loadEventFired":
		b.loads++
	case m.Method == "Network.requestWillBeSent":
		b.requested = append(b.requested, m.Params.Request.URL)
	case m.Method == "Log.entryAdded" && m.Params.Entry.Source == "security":
		b.blocked = append(b.blocked, m.Params.Entry.Text)
	}
	return m
}

// call calls a method of the protocol, and decodes its answer into result unless that is nil.
func (b *tab) call(method string, with object, result any) {
	b.t.Helper()
	b.lastID++
	require.NoError(b.t, wsjson.Write(deadline(b.t), b.conn, object{"id": b.lastID, "method": method, "params": with}))
	m := b.next()
	for m.ID != b.lastID {
		m = b.next()
	}
	require.Empty(b.t, string(m.Error), method)
	if result != nil {
		require.NoError(b.t, json.Unmarshal(m.Result, result))
	}
}

// eval decodes the value of a JavaScript expression into value. The page's policy does not apply to it.
func (b *tab) eval(expression string, value any) {
	b.t.Helper()
	var answer struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	answer.Result.Value = value
	b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true}, &answer)
	require.Empty(b.t, string(answer.ExceptionDetails), expression)
}

func (b *tab) number(expression string) (n float64) {
	b.t.Helper()
	b.eval(expression, &n)
	return n
}

func (b *tab) string(expression string) (s string) {
	b.t.Helper()
	b.eval(expression, &s)
	return s
}

// text returns what a person can read in the first element that a selector finds, on one line.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(b.string(fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))), " ")
}

// loading does something that leads to another page, and waits for that page.
func (b *tab) loading(do func()) {
	b.t.Helper()
	before := b.loads
	for do(); b.loads == before; {
		b.next()
	}
}

func (b *tab) visit(url string) {
	b.t.Helper()
	b.loading(func() { b.call("Page.navigate", object{"url": url}, nil) })
}

// click clicks, with the mouse, the first link or button that has this text, and waits for the next page.
func (b *tab) click(text string) {
	b.t.Helper()
	var at struct{ X, Y float64 }
	b.eval(fmt.Sprintf(`{
		const target = [...document.querySelectorAll("a, button")].find(e => e.innerText.trim() == %q)
		target.scrollIntoView({block: "center"})
		const box = target.getBoundingClientRect();
		({x: box.x + box.width/2, y: box.y + box.height/2})
	}`, text), &at)
	b.loading(func() {
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			b.call("Input.dispatchMouseEvent", object{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
		}
	})
}

func (b *tab) press(key string, code int, text string) {
	b.t.Helper()
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", object{"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}, nil)
	}
}

// tabTo presses Tab until the focus is on the control with this text or label. The focus must show at each stop.
func (b *tab) tabTo(text string) {
	b.t.Helper()
	for range 40 {
		b.press("Tab", 9, "")
		require.NotEqual(b.t, "none", b.string(`getComputedStyle(document.activeElement).outlineStyle`), "on the way to %q", text)
		if b.string(`(document.activeElement.labels?.[0] ?? document.activeElement).innerText.trim()`) == text {
			return
		}
	}
	require.Fail(b.t, "Tab does not reach "+text)
}

// write types text in the control that has the focus.
func (b *tab) write(text string) {
	b.t.Helper()
	b.call("Input.insertText", object{"text": text}, nil)
}

// enter presses Enter, and waits for the next page.
func (b *tab) enter() {
	b.t.Helper()
	b.loading(func() { b.press("Enter", 13, "\r") })
}

// resize sets the width of the screen, in CSS pixels.
func (b *tab) resize(width int) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": width < 600}, nil)
}

// screenshot returns a PNG of the whole page, in the scheme "light" or "dark".
func (b *tab) screenshot(scheme string) []byte {
	b.t.Helper()
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
	width, height := b.number(`document.documentElement.scrollWidth`), b.number(`document.documentElement.scrollHeight`)
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", object{"captureBeyondViewport": true, "clip": object{"x": 0, "y": 0, "width": width, "height": height, "scale": 1}}, &shot)
	return shot.Data
}
