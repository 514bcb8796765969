package ratelimit

import (
	"bytes"
	"net/http"
	"time"
)

// A report is the one set of headers that a response carries, however many calls
// were decided for it.
type report struct {
	limiter *Limiter
	figures
	started, refused, withdrawn bool

	// again is the time until the calls admitted so far have room once more. A
	// later refusal does not undo them, so its wait must cover that.
	again time.Duration

	// The header map holds slices of values, so a change here shows there.
	names  []string
	values []string
	array  [7]string
}

// add brings a decision, and the steps that it reached, into the report.
func (r *report) add(h http.Header, d *Decision, steps []step) {
	s := r.limiter.style
	if d.quota == nil || r.withdrawn || s.kind == HeadersOnRefusal && d.Allowed {
		return
	}
	policy := make([]byte, 0, 320)
	if r.started && s.hasPolicy() {
		policy = append(policy, r.values[0]...)
	} else if s.hasPolicy() && len(h) > 0 && h[policyHeader] != nil {
		// A limiter further out, whose report is out of reach, has written these.
		policy = r.absorb(h, policy, false)
	}
	f := s.figures(d)
	closest := !r.started || !d.Allowed || !r.refused && asClose(f.remaining, f.reset, r.remaining, r.reset)
	if closest {
		r.figures, r.started, r.refused = f, true, !d.Allowed
	}

	switch {
	case s.custom != nil && closest:
		r.customize(h, *d)
	case s.kind != HeadersNone:
		for i := range steps {
			if q := steps[i].quota; !q.bucket.shadow {
				policy = appendItem(policy, q.policy)
			}
		}
		fresh := r.names == nil
		r.names, r.values = s.names, r.array[:len(s.names)]
		s.format(r.values, policy, &r.figures)
		if fresh {
			r.write(h)
		}
	}
}

// customize replaces the report's headers with those of the user's own style.
func (r *report) customize(h http.Header, d Decision) {
	r.erase(h)
	own := http.Header{}
	r.limiter.style.custom(own, d)
	for name, values := range own {
		if len(values) > 0 {
			r.names, r.values = append(r.names, name), append(r.values, values[0])
		}
	}
	r.write(h)
}

func (r *report) write(h http.Header) {
	for i, name := range r.names {
		h[name] = r.values[i : i+1 : i+1]
	}
}

func (r *report) erase(h http.Header) {
	for _, name := range r.names {
		delete(h, name)
	}
	r.names, r.values = nil, nil
}

// settle leaves h with one value for each header as it is about to be sent. A
// proxy may have cleared h or added an upstream's values, and a limiter with a
// header map of its own may have replaced ours.
func (r *report) settle(h http.Header, status int) {
	intact := true
	for i := 0; intact && i < len(r.names); i++ {
		v := h[r.names[i]]
		intact = len(v) == 1 && v[0] == r.values[i]
	}
	if intact {
		return
	}
	s, theyRefused := r.limiter.style, status == http.StatusTooManyRequests && !r.refused
	if s.hasPolicy() {
		policy := r.absorb(h, append(make([]byte, 0, 320), r.values[0]...), theyRefused)
		s.format(r.values, policy, &r.figures)
	} else if theyRefused {
		for i, name := range r.names {
			if v := h[name]; len(v) > 0 {
				r.values[i] = v[len(v)-1]
			}
		}
	}
	r.write(h)
}

// appendItem appends an item to a list, unless it is there already.
func appendItem(list []byte, item string) []byte {
	if len(list) == 0 {
		return append(list, item...)
	}
	for rest := list; len(rest) >= len(item); {
		if string(rest[:len(item)]) == item && (len(rest) == len(item) || rest[len(item)] == ',') {
			return list
		}
		comma := bytes.IndexByte(rest, ',')
		if comma < 0 {
			break
		}
		rest = bytes.TrimPrefix(rest[comma+1:], []byte(" "))
	}
	return append(append(list, ", "...), item...)
}
