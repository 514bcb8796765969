package push

import "strings"

// Content is the part of a notification that reaches a device.
type Content struct {
	Contents, Headings map[string]string // by language
	URL                string
	Buttons            []any
	Data               map[string]any
}

// ApplePayloadSize returns the size of n's Apple payload in the language where
// it is largest. It adds up sizes and builds nothing, so the parts that all
// languages share are read once.
func ApplePayloadSize(n Content) (int, error) {
	var payload jsonObjectSize
	if alert := largestAppleAlert(n); alert > 0 {
		payload.add("aps", len(`{"alert":}`)+alert)
	}
	if n.URL != "" {
		payload.add("url", jsonStringSize(n.URL))
	}
	if len(n.Buttons) > 0 {
		size, err := jsonListSize(n.Buttons, 0)
		if err != nil {
			return 0, err
		}
		payload.add("buttons", size)
	}
	if len(n.Data) > 0 {
		size, err := jsonMapSize(n.Data, 0)
		if err != nil {
			return 0, err
		}
		payload.add("data", size)
	}
	return payload.total(), nil
}

// largestAppleAlert returns the size of the largest {"title":…,"body":…}, or 0
// if no language has either.
func largestAppleAlert(n Content) int {
	titles := make(textSizes, len(n.Headings))
	titles.read(n.Headings)
	bodies := make(textSizes, len(n.Contents))
	bodies.read(n.Contents)

	largest := 0
	for _, languages := range []textSizes{titles, bodies} {
		for language := range languages {
			var alert jsonObjectSize
			if size := titles.in(language); size > 0 {
				alert.add("title", size)
			}
			if size := bodies.in(language); size > 0 {
				alert.add("body", size)
			}
			largest = max(largest, alert.total())
		}
	}
	return largest
}

// textSizes maps a language, in lower case, to the size of its text as JSON.
type textSizes map[string]int

// read adds the texts that are not empty. If a language appears twice, as "en" and "EN" do, the larger text counts.
func (sizes textSizes) read(texts map[string]string) {
	for language, text := range texts {
		if text != "" {
			language = strings.ToLower(strings.TrimSpace(language))
			sizes[language] = max(sizes[language], jsonStringSize(text))
		}
	}
}

// in returns the size of the text that a language uses, or 0 if there is none.
func (sizes textSizes) in(language string) int {
	if size, ok := sizes[language]; ok {
		return size
	}
	return sizes["en"]
}
