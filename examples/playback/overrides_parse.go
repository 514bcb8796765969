package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// parseOverrides reads a file such as {"acme": {"playback": 30000, "catalog": "100/s"}}.
func parseOverrides(text []byte) (overrides, error) {
	text = demo.TrimBOM(text)
	var whole json.RawMessage
	if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, &whole)); ok {
		return nil, fmt.Errorf("line %d is not JSON in UTF-8: %w", 1+bytes.Count(text[:e.Offset], []byte("\n")), e)
	}
	all := overrides{}
	orgs, counters := slices.Compact(slices.Sorted(maps.Values(organisations))), slices.Sorted(maps.Keys(standardLimits))
	return all, eachMember(whole, "organisation", orgs, func(org string, limits json.RawMessage) error {
		return eachMember(limits, "counter", counters, func(counter string, limit json.RawMessage) (err error) {
			if all[counter] == nil {
				all[counter] = map[string]ratelimit.Limit{}
			}
			all[counter][org], err = parseLimit(limit, standardLimits[counter])
			return err
		})
	})
}

// eachMember visits the members of a valid JSON object. Each must have one of the
// known names, in any letter case, and only once: a map would drop a repeat unseen.
func eachMember(object json.RawMessage, kind string, known []string, visit func(name string, value json.RawMessage) error) error {
	d := json.NewDecoder(bytes.NewReader(object))
	if open, _ := d.Token(); open != json.Delim('{') {
		return fmt.Errorf("write an object with a member for each %s, or {} for none", kind)
	}
	for seen := map[string]bool{}; d.More(); {
		given, _ := d.Token()
		name := strings.ToLower(strings.TrimSpace(fmt.Sprint(given)))
		if _, secret := organisations[name]; secret {
			return fmt.Errorf("an API key stands where the %s belongs: write one of %q", kind, known)
		}
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no %s %.100q: write one of %q", kind, given, known)
		}
		if seen[name] {
			return fmt.Errorf("the %s %q is there twice", kind, name)
		}
		seen[name] = true
		var value json.RawMessage
		if err := d.Decode(&value); err != nil {
			return err
		}
		if err := visit(name, value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

var bareCount = regexp.MustCompile(`^\s*([\d,]+)(?:\.0)?\s*$`)

// parseLimit reads a count a minute, or the text form of a limit. A counter whose
// standard limit has a fixed window keeps one.
func parseLimit(value json.RawMessage, standard ratelimit.Limit) (ratelimit.Limit, error) {
	var text string
	if value[0] != '"' || json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	if count := bareCount.FindStringSubmatch(text); count != nil {
		text = count[1] + "/min"
	}
	limit, err := ratelimit.ParseLimit(text)
	if err != nil {
		return limit, err
	}
	if limit.Period()%time.Second != 0 {
		return limit, fmt.Errorf("limit %q: X-RateLimit-Window is in whole seconds, so write such a period", limit)
	}
	if standard == standard.FixedWindow() {
		limit = limit.FixedWindow()
	}
	_, err = limit.MarshalText() // fails if the window has made it invalid
	return limit, err
}
