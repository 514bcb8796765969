package document

import (
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseYAML returns the top node of text. Nodes, unlike Go values, keep their lines,
// their repeated keys and the text of each scalar, and leave aliases unexpanded.
func parseYAML(path, text string) (*yaml.Node, error) {
	documents, err := decode(text)
	switch {
	case err != nil:
		return nil, errorAt(path, faultyLine(text), syntaxAdvice(err))
	case len(documents) == 0:
		return nil, errorAt(path, 1, "the file is empty: write {} if it is to set no limits")
	case len(documents) > 1:
		return nil, errorAt(path, documents[1].Line, "a second document starts here: remove the --- and write all buckets in one")
	}
	return documents[0].Content[0], nil
}

// decode returns the first two documents of text, or as many as it has.
func decode(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); len(documents) < 2; {
		var n yaml.Node
		if err := decoder.Decode(&n); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, &n)
	}
	return documents, nil
}

// faultyLine returns the line of a syntax error. The parser's own message often has no line, or has the
// line where the enclosing mapping starts. So faultyLine searches for the shortest prefix of text that
// fails with the same error as the whole.
func faultyLine(text string) int {
	text = "\n" + text // for a mapping that starts on line 1, the message would vary with the prefix
	_, whole := decode(text)
	var ends []int
	end := 0
	for line := range strings.Lines(text) {
		end += len(line)
		ends = append(ends, end)
	}
	return sort.Search(len(ends)-1, func(line int) bool {
		_, err := decode(text[:ends[line]])
		return err != nil && whole != nil && err.Error() == whole.Error()
	})
}

var parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

func syntaxAdvice(err error) string {
	problem := parserPrefix.ReplaceAllString(err.Error(), "")
	if strings.HasPrefix(problem, "unknown anchor") { // the one message that quotes the file
		return "an alias has no anchor: define it above with &, or put quotes around a key that starts with *"
	}
	return "this is not YAML or JSON (" + problem + `): write "name: value" in UTF-8, indent with spaces, close each quote and brace, ` +
		"put quotes around a key that starts with a symbol, and start a comment with #"
}
