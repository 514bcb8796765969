package document

import (
	"fmt"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/ratelimit/ratelimit"
)

// Parse reads the text of a file of limits, and stops at the first mistake. The path is for errors.
func Parse(path, text string) (*Document, error) {
	text = toYAML(unindentBlanksAndComments(toUTF8(text)))
	top, err := parseYAML(path, text)
	if err != nil {
		return nil, err
	}
	p := parser{path: path, limits: map[string]ratelimit.Limit{}}
	buckets, err := p.members(top, "bucket", `write each bucket with its limit, as in "catalog: 3000/min", or {} for none`)
	if err != nil {
		return nil, err
	}
	d := &Document{Text: text, path: path, braced: top.Style&yaml.FlowStyle != 0}
	for _, m := range buckets {
		e, err := p.entry(m)
		if err != nil {
			return nil, err
		}
		d.Entries = append(d.Entries, e)
	}
	return d, nil
}

// A parser turns YAML nodes into entries. It goes at most three mappings deep, so an alias cannot make it loop.
type parser struct {
	path     string
	limits   map[string]ratelimit.Limit // by their text, since many keys share a few limits
	expanded int                        // the bytes of names and values so far, counted again for each alias
}

// A member is a name in a mapping, with its value.
type member struct {
	name  string
	at    position
	value *yaml.Node // never an alias
}

// members returns the members of the mapping n, and rejects a repeated name. Errors call each name a kind, such as "bucket".
// If n is not a mapping, it returns an error with the message notMapping.
func (p *parser) members(n *yaml.Node, kind, notMapping string) ([]member, error) {
	if n.Kind != yaml.MappingNode {
		return nil, errorAt(p.path, n.Line, notMapping)
	}
	members := make([]member, 0, len(n.Content)/2)
	lines := make(map[string]int, len(n.Content)/2)
	for i := 0; i < len(n.Content); i += 2 {
		name, value := n.Content[i], n.Content[i+1]
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		p.expanded += len(name.Value) + len(":") + len(value.Value)

		at := position{line: name.Line}
		if n.Style&yaml.FlowStyle != 0 {
			at.column = name.Column
		}

		var fault string
		switch first, repeated := lines[name.Value]; {
		case name.Kind != yaml.ScalarNode:
			fault = fmt.Sprintf("this %s is not text: put quotes around it", kind)
		case name.Tag == "!!merge":
			fault = "<< does not merge here: write the members out, or use an alias for the whole mapping"
		case misread(name):
			fault = fmt.Sprintf(`this %s has a stray quote, an unseen character or a leading & or !: `+
				`retype it between plain quotes, and start a comment with #`, kind)
		case repeated:
			fault = fmt.Sprintf("this %s is already on line %d: write it once", kind, first)
		case p.expanded > maxBytes:
			fault = "with its aliases written out, " + tooLarge + ": use fewer"
		}
		if fault != "" {
			return nil, at.fault(p.path, fault)
		}
		lines[name.Value] = name.Line
		members = append(members, member{name.Value, at, value})
	}
	return members, nil
}

// misread reports whether YAML has probably read an unquoted name differently from what its writer meant.
// YAML reads a leading & as an anchor and a leading ! as a tag. It also makes these a part of the name:
// a pasted no-break space, a curly or unmatched quote, and a /* comment */ in JSON.
func misread(name *yaml.Node) bool {
	if name.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		return false
	}
	anchorOrTag := name.Anchor != "" || name.Style&yaml.TaggedStyle != 0 && name.Tag != "!!str"
	return anchorOrTag || strings.ContainsFunc(name.Value, func(c rune) bool {
		return !unicode.IsPrint(c) || c != '\'' && unicode.Is(unicode.Quotation_Mark, c)
	})
}

// entry reads a bucket, which has either a limit alone or the fields limit and overrides.
func (p *parser) entry(bucket member) (e Entry, err error) {
	e = Entry{Bucket: bucket.name, at: bucket.at}
	if bucket.value.Kind == yaml.ScalarNode {
		e.Limit, err = p.limit(&e, bucket)
		return e, err
	}
	fields, err := p.members(bucket.value, "field", `write one limit, such as 100/min, or the fields "limit" and "overrides"`)
	if err != nil {
		return e, err
	}
	for _, field := range fields {
		switch field.name {
		case "limit":
			e.Limit, err = p.limit(&e, field)
		case "overrides":
			e.Overrides, err = p.overrides(&e, field)
		default:
			err = field.at.fault(p.path, `a bucket has no such field: write "limit" or "overrides", and indent keys under "overrides"`)
		}
		if err != nil {
			return e, err
		}
	}
	return e, nil
}

func (p *parser) overrides(e *Entry, field member) (map[string]ratelimit.Limit, error) {
	keys, err := p.members(field.value, "key", `write each key with its limit, as in "acme: 30000/min", or {} for none`)
	if err != nil {
		return nil, err
	}
	overrides := make(map[string]ratelimit.Limit, len(keys))
	for _, key := range keys {
		if overrides[key.name], err = p.limit(e, key); err != nil {
			return nil, err
		}
	}
	return overrides, nil
}

// limit reads the value of m as a limit, and notes its position in e for [Document.CheckLimits].
func (p *parser) limit(e *Entry, m member) (ratelimit.Limit, error) {
	text := m.value.Value
	if text == "" { // as it also is for a list or a mapping
		return ratelimit.Limit{}, m.at.fault(p.path, `a limit belongs here: write one such as "100/min" or "unlimited"`)
	}
	limit, known := p.limits[text]
	if !known {
		var err error
		if limit, err = ratelimit.ParseLimit(text); err != nil {
			return ratelimit.Limit{}, m.at.fault(p.path, advice(err))
		}
		p.limits[text] = limit
	}
	e.limits = append(e.limits, limitAt{limit, m.at})
	return limit, nil
}
